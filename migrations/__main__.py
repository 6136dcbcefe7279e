"""Drafts the migration that the tables now call for: `python -m dalsegno.migrations 0002 "Add webhooks"`."""

import sys
from tempfile import TemporaryDirectory

from alembic import command

from dalsegno.api.db.database import Database
from dalsegno.api.db.revisions import alembic_config, migrate
from dalsegno.api.db.tables import Base

with TemporaryDirectory() as folder:
    database = Database(f"sqlite:///{folder}/draft.db")
    migrate(database)
    with database.engine.begin() as connection:
        config = alembic_config(connection)
        config.attributes["metadata"] = Base.metadata
        command.revision(config, message=sys.argv[2], rev_id=sys.argv[1], autogenerate=True)
