from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("mcp_pagination", "0006_history"),
    ]

    operations = [
        migrations.CreateModel(
            name="AccessToken",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("name", models.CharField(max_length=40, verbose_name="name")),
                ("server", models.CharField(max_length=64, verbose_name="server")),
                ("user_id", models.CharField(max_length=64, verbose_name="user id")),
                ("username", models.CharField(max_length=255, verbose_name="user")),
                ("account", models.CharField(db_index=True, editable=False, max_length=32)),
                ("allows_writes", models.BooleanField(default=False, verbose_name="allows writes")),
                ("only", models.JSONField(blank=True, default=list, verbose_name="limited to")),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="created")),
                (
                    "created_by",
                    models.CharField(blank=True, max_length=255, verbose_name="created by"),
                ),
                ("expires_at", models.DateTimeField(verbose_name="expires")),
                ("revoked_at", models.DateTimeField(blank=True, null=True, verbose_name="revoked")),
                (
                    "last_used_at",
                    models.DateTimeField(blank=True, null=True, verbose_name="last used"),
                ),
            ],
            options={
                "verbose_name": "access token",
                "verbose_name_plural": "access tokens",
                "permissions": (("manage_accesstoken", "Can manage other users' access tokens"),),
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="call",
            options={
                "default_permissions": ("view", "delete"),
                "verbose_name": "call log entry",
                "verbose_name_plural": "call log entries",
            },
        ),
        migrations.AddField(
            model_name="call",
            name="token",
            field=models.CharField(
                blank=True, db_default="", max_length=64, verbose_name="access token"
            ),
        ),
        migrations.AddField(
            model_name="switch",
            name="switched_at",
            field=models.DateTimeField(blank=True, null=True, verbose_name="switched off at"),
        ),
        migrations.AddField(
            model_name="switch",
            name="switched_by",
            field=models.CharField(
                blank=True, db_default="", max_length=255, verbose_name="switched off by"
            ),
        ),
    ]
