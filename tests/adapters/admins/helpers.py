"""Constants that the admin adapter's tests and fixtures share."""

WRITE_PERMISSIONS = [
    f"{verb}_{model}" for verb in ("add", "change", "delete") for model in ("order", "line")
]
