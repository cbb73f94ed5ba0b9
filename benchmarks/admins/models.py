from django.db import models


class Item(models.Model):
    title = models.CharField(max_length=100)
    sku = models.CharField(max_length=20)
    summary = models.TextField()
    status = models.IntegerField(choices={0: "Draft", 1: "Listed", 2: "Sold"})
    price = models.DecimalField(max_digits=10, decimal_places=2)
    quantity = models.IntegerField()
    updated = models.DateTimeField()

    def __str__(self) -> str:
        return self.title


SMALL_MODELS = [
    type(
        f"Small{number}",
        (models.Model,),
        {
            "__module__": __name__,
            "name": models.CharField(max_length=100),
            "rank": models.IntegerField(),
        },
    )
    for number in range(199)
]
