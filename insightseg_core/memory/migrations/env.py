"""Alembic's entry point. `Database.upgrade` passes in the connection, already in a transaction."""

from alembic import context

attributes = context.config.attributes
context.configure(connection=attributes["connection"], version_table=attributes["version_table"], render_as_batch=True)
context.run_migrations()
