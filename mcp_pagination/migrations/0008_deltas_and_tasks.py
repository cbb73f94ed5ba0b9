import datetime

import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mcp_pagination", "0007_access_tokens"),
    ]

    operations = [
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("server", models.CharField(max_length=64)),
                ("tool", models.CharField(max_length=128)),
                ("caller", models.CharField(db_index=True, max_length=32)),
                ("username", models.CharField(blank=True, max_length=255)),
                ("client", models.CharField(blank=True, max_length=64)),
                ("arguments", models.BinaryField()),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(db_index=True)),
                ("heartbeat_at", models.DateTimeField(null=True)),
                ("progress", models.JSONField(default=dict)),
            ],
            options={
                "verbose_name": "task",
                "verbose_name_plural": "tasks",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="TaskOutcome",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("status", models.CharField(max_length=9)),
                ("data", models.TextField()),
                ("ended_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="listpolicy",
            name="delta_lifetime",
            field=models.DurationField(
                blank=True,
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                    django.core.validators.MaxValueValidator(datetime.timedelta(days=30)),
                ],
                verbose_name="delta lifetime",
            ),
        ),
    ]
