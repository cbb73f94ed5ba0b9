"""DRF views as tools."""
