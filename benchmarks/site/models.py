from django.db import models


class Base(models.Model):
    tenant = models.IntegerField()
    status = models.IntegerField()
    updated = models.DateTimeField()
    score = models.IntegerField(null=True, blank=True)
    shelf = models.IntegerField(help_text="Four values, and no index.")
    title = models.CharField(max_length=100)
    summary = models.TextField()

    class Meta:
        abstract = True


class Row(Base):
    class Meta:
        indexes = [
            models.Index(fields=["status", "id"], name="row_status"),
            models.Index(fields=["status", "-updated", "id"], name="row_mixed"),
            models.Index(fields=["score", "id"], name="row_score"),
            models.Index(fields=["tenant", "-updated", "-id"], name="row_tenant"),
        ]


class Few(Base):
    pass


class Wide(Base):
    pass


class Growing(Base):
    """Ten small rows, and then rows of a megabyte."""


class Foreign(Base):
    """Its text is not ASCII."""


class Ledger(models.Model):
    """The fault run's writers update these at the same time, each its own column."""

    by_admin = models.IntegerField(default=0)
    by_view = models.IntegerField(default=0)
    by_function = models.IntegerField(default=0)
    by_action = models.IntegerField(default=0)


class Receipt(models.Model):
    """The fault run's batch writers create these. Nothing in the table prevents a duplicate."""

    batch = models.CharField(max_length=40, db_index=True)
    number = models.IntegerField()


class Churn(Base):
    """A copy of the rows that the fault run edits."""

    class Meta:
        indexes = [models.Index(fields=["tenant", "updated", "id"], name="churn_walk")]
