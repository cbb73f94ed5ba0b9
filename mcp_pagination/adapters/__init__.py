"""A ModelAdmin, a DRF view or a source behind one interface, which runs the project's own code."""
