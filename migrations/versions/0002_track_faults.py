"""Track what fails on nodes and in the store"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("garbage", sa.Column("error", sa.Text()))
    op.add_column("garbage", sa.Column("not_before", sa.DateTime(timezone=True)))
    op.add_column("jobs", sa.Column("check_key", sa.Text()))
    op.create_index("ix_jobs_check_key", "jobs", ["check_key"])
    op.add_column("nodes", sa.Column("home", sa.Text()))
    op.add_column("nodes", sa.Column("notice", sa.Text()))
    op.add_column("nodes", sa.Column("unanswered_since", sa.Double()))
    op.add_column("nodes", sa.Column("pinged_at", sa.DateTime(timezone=True)))
    op.add_column("nodes", sa.Column("is_unreachable", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("placements", sa.Column("progressed", sa.Double()))
