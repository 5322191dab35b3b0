"""An episode's summary has the work for each label in place of `edits`, and its origin says whether it was live."""

from alembic import op
from sqlalchemy import JSON, column, select, table, update

from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.work import count_work
from insightseg_core.memory.records import looks_live

revision = "4"
down_revision = "3"


def upgrade() -> None:
    connection = op.get_bind()
    episodes = table("episodes", column("memory"), column("key"), column("origin", JSON), column("summary", JSON))
    bodies = table("episode_bodies", column("memory"), column("key"), column("body", JSON))
    for memory, key, origin, summary in connection.execute(select(episodes)).all():
        body = connection.scalars(select(bodies.c.body).where(bodies.c.memory == memory, bodies.c.key == key)).one()
        served = Prediction.from_json(body["served"])
        submitted, ignored = ([Region.from_json(region) for region in body[side]] for side in ("submitted", "ignored"))
        kept = {name: value for name, value in summary.items() if name != "edits"}
        added = {"work": count_work(served.shape, served.regions, submitted, ignored), "risk": None}
        own = update(episodes).where(episodes.c.memory == memory, episodes.c.key == key)
        connection.execute(own.values(origin={**origin, "live": looks_live(body)}, summary=kept | added))
