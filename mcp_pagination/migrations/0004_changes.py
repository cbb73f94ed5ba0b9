from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mcp_pagination", "0003_switches_usage_and_calls"),
    ]

    operations = [
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("subject", models.TextField()),
                ("stamp", models.CharField(max_length=16)),
                ("at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
