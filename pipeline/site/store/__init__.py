"""Events and counts in SQLite: the schema, one writer and any number of readers."""
