from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mcp_pagination", "0002_snapshots_and_time_limit"),
    ]

    operations = [
        migrations.CreateModel(
            name="Call",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_index=True, verbose_name="time")),
                ("server", models.CharField(max_length=64, verbose_name="server")),
                ("tool", models.CharField(max_length=64, verbose_name="tool")),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("ok", "Done"),
                            ("refused", "Refused"),
                            ("failed", "Failed"),
                            ("interrupted", "Interrupted"),
                        ],
                        max_length=11,
                        verbose_name="outcome",
                    ),
                ),
                ("user_id", models.CharField(blank=True, max_length=64, verbose_name="user id")),
                ("username", models.CharField(blank=True, max_length=255, verbose_name="user")),
                ("client", models.CharField(blank=True, max_length=64, verbose_name="client")),
                ("arguments", models.JSONField(default=list, verbose_name="arguments")),
                ("row_ids", models.JSONField(default=list, verbose_name="row ids")),
                ("values", models.JSONField(default=dict, verbose_name="values")),
            ],
            options={
                "verbose_name": "call",
                "verbose_name_plural": "call log",
                "default_permissions": ("view", "delete"),
            },
        ),
        migrations.CreateModel(
            name="Switch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(verbose_name="key")),
            ],
            options={
                "verbose_name": "switch",
                "verbose_name_plural": "catalog",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("span", models.CharField(max_length=4)),
                ("start", models.IntegerField()),
                ("item", models.CharField(max_length=255)),
                ("by", models.CharField(max_length=6)),
                ("who", models.CharField(max_length=64)),
                ("calls", models.BigIntegerField(default=0)),
                ("counts", models.JSONField(default=dict)),
            ],
            options={
                "verbose_name": "usage",
                "verbose_name_plural": "usage",
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(
                        fields=["by", "span", "item", "who", "start", "calls"],
                        name="mcp_usage_report",
                    ),
                    models.Index(fields=["span", "start"], name="mcp_usage_age"),
                ],
            },
        ),
    ]
