"""Mark each decision and each part of a plan, so that the scheduler can think outside the lock"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("clock", sa.Column("decided", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("clock", sa.Column("placed", sa.BigInteger(), nullable=False, server_default="0"))
