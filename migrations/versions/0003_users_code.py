"""Keep users' code, its environments and their secrets"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "code",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("commit", sa.Text()),
        sa.Column("dirty", sa.Boolean(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("packages", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("digest", name="pk_code"),
    )
    op.create_table(
        "builds",
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("is_done", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["code"], ["code.digest"], name="fk_builds_code", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["node"], ["nodes.name"], name="fk_builds_node", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("code", "node", name="pk_builds"),
    )
    op.create_table(
        "secrets",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("encrypted", sa.LargeBinary(), nullable=False),
        sa.Column("set_by", sa.Text(), nullable=False),
        sa.Column("set_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("project", "name", name="pk_secrets"),
    )
    op.add_column("jobs", sa.Column("descriptor", sa.JSON(none_as_null=True)))
    op.add_column("jobs", sa.Column("awaits_build", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("nodes", sa.Column("trainer", sa.Text()))
    op.add_column("tokens", sa.Column("run_code", sa.Boolean(), server_default=sa.false(), nullable=False))
