"""An episode's `edits` are counted as `evaluate` counts them. Format 1 held the paper's issue count."""

from alembic import op
from sqlalchemy import JSON, column, select, table, update

from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.scoring import count_edits

revision = "2"
down_revision = "1"


def upgrade() -> None:
    connection = op.get_bind()
    episodes = table("episodes", column("memory"), column("key"), column("summary", JSON))
    bodies = table("episode_bodies", column("memory"), column("key"), column("body", JSON))
    for memory, key, summary in connection.execute(select(episodes)).all():
        body = connection.scalars(select(bodies.c.body).where(bodies.c.memory == memory, bodies.c.key == key)).one()
        served = Prediction.from_json(body["served"])
        submitted, ignored = ([Region.from_json(region) for region in body[side]] for side in ("submitted", "ignored"))
        edits = count_edits(served.shape, served.regions, submitted, ignored)
        own = update(episodes).where(episodes.c.memory == memory, episodes.c.key == key)
        connection.execute(own.values(summary={**summary, "edits": edits}))
