"""Tools of every origin: functions, rows, and the search and read tools of a source."""
