"""Keep listening tests with their pairs and votes, samples' prompts, and checks of a draft's paths"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("samples", sa.Column("prompt", sa.Text()))
    op.create_table(
        "path_checks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("locations", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True)),
        sa.Column("node", sa.Text()),
        sa.Column("problems", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_path_checks"),
    )
    op.create_table(
        "listening_tests",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("a", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("b", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("match_levels", sa.Boolean(), nullable=False),
        sa.Column("warnings", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("seed", sa.Text(), nullable=False),
        sa.Column("finished", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("number", name="pk_listening_tests"),
        sa.UniqueConstraint("id", name="uq_listening_tests_id"),
    )
    op.create_table(
        "listening_pairs",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("test_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("caption", sa.Text()),
        sa.Column("prompt", sa.Text()),
        sa.Column("key_a", sa.Text(), nullable=False),
        sa.Column("key_b", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["test_id"], ["listening_tests.id"], name="fk_listening_pairs_test_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_listening_pairs"),
        sa.UniqueConstraint("test_id", "name", name="uq_listening_pairs_test_id_name"),
    )
    op.create_table(
        "listening_votes",
        sa.Column("pair_id", SERIAL, nullable=False),
        sa.Column("listener", sa.Text(), nullable=False),
        sa.Column("preferred", sa.Text(), nullable=False),
        sa.CheckConstraint("preferred IN ('a', 'b', 'tie')", name=op.f("ck_listening_votes_preferred")),
        sa.ForeignKeyConstraint(
            ["pair_id"], ["listening_pairs.id"], name="fk_listening_votes_pair_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pair_id", "listener", name="pk_listening_votes"),
    )
