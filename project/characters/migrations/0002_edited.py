from django.db import migrations, models

import project.characters.models


class Migration(migrations.Migration):
    dependencies = [
        ("characters", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="brief",
            name="edited",
            field=models.DateTimeField(auto_now=True),
        ),
        migrations.AddField(
            model_name="savedsearch",
            name="edited",
            field=models.DateTimeField(auto_now=True),
        ),
        migrations.AlterField(
            model_name="savedsearch",
            name="schema",
            field=models.JSONField(
                blank=True, null=True, validators=[project.characters.models.validate_input_schema]
            ),
        ),
    ]
