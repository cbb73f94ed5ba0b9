from typing import Any

from django.db import migrations, models

CATEGORIES = {
    "Lu": "Uppercase letter",
    "Ll": "Lowercase letter",
    "Lt": "Titlecase letter",
    "Lm": "Modifier letter",
    "Lo": "Other letter",
    "Mn": "Nonspacing mark",
    "Mc": "Spacing mark",
    "Me": "Enclosing mark",
    "Nd": "Decimal number",
    "Nl": "Letter number",
    "No": "Other number",
    "Pc": "Connector punctuation",
    "Pd": "Dash punctuation",
    "Ps": "Open punctuation",
    "Pe": "Close punctuation",
    "Pi": "Initial punctuation",
    "Pf": "Final punctuation",
    "Po": "Other punctuation",
    "Sm": "Math symbol",
    "Sc": "Currency symbol",
    "Sk": "Modifier symbol",
    "So": "Other symbol",
    "Zs": "Space separator",
    "Zl": "Line separator",
    "Zp": "Paragraph separator",
    "Cf": "Format",
}


def create_categories(apps: Any, schema_editor: Any) -> None:
    model = apps.get_model("characters", "Category")
    model.objects.bulk_create(model(code, name) for code, name in CATEGORIES.items())


class Migration(migrations.Migration):
    dependencies = [("characters", "0002_edited")]

    operations = [
        migrations.CreateModel(
            name="Category",
            fields=[
                ("code", models.CharField(max_length=2, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=40)),
            ],
            options={"verbose_name_plural": "categories"},
        ),
        migrations.RunPython(create_categories, migrations.RunPython.noop),
        migrations.AlterField(
            model_name="character",
            name="category",
            field=models.ForeignKey(
                "characters.category", models.PROTECT, db_column="category", db_index=False
            ),
        ),
        migrations.CreateModel(
            name="Decomposition",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveSmallIntegerField()),
                (
                    "character",
                    models.ForeignKey(
                        "characters.character", models.CASCADE, related_name="decomposition"
                    ),
                ),
                (
                    "component",
                    models.ForeignKey("characters.character", models.CASCADE, related_name="uses"),
                ),
            ],
        ),
    ]
