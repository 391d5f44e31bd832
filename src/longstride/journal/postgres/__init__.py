"""The journal on PostgreSQL. Only this package imports psycopg."""
