"""The only package that uses Django's `Query`, its compiler, or a queryset's private API."""
