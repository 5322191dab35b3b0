"""The tables. A change here needs a migration, and a database fixture of the new format among the tests.

Users' text lives in JSON columns, which hold any string; PostgreSQL's text refuses some.
"""

from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

memories = Table(
    "memories",
    metadata,
    Column("name", Text, primary_key=True),
    Column("revision", Integer, nullable=False),  # rises with every write, and the row is the writers' lock
    Column("controls", JSON, nullable=False),
)

episodes = Table(
    "episodes",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("revision", Integer, nullable=False),  # the memory's, when this episode last changed
    Column("time", Double, nullable=False),
    Column("origin", JSON, nullable=False),
    Column("image", Text, nullable=False),
    Column("content", Text, nullable=False),  # a digest of the image and the episode's body
    Column("encoder", Text, nullable=False),
    Column("analysed", Boolean, nullable=False),
    Column("held", Boolean, nullable=False),  # arrived while learning was paused
    Column("summary", JSON, nullable=False),
    Index("episodes_by_revision", "memory", "revision"),
    Index("episodes_by_image", "memory", "image"),
    Index("episodes_by_encoder", "memory", "encoder"),
)

bodies = Table(
    "episode_bodies",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("body", JSON, nullable=False),
)

images = Table(
    "images",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

lessons = Table(
    "lessons",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("about", JSON, nullable=False),
    Column("vectors", LargeBinary, nullable=False),
    Column("crop", LargeBinary, nullable=False),
    Index("lessons_by_episode", "memory", "key"),
)

evidence = Table(
    "evidence",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

adapters = Table(
    "adapters",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("basis", JSON, nullable=False),  # what they were trained on
    Column("data", LargeBinary, nullable=False),
)

# Wordings that lessons once had, so that an id which was served or overridden still finds its insight.
wordings = Table(
    "former_wordings",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("image", Text, nullable=False),
    Column("about", JSON, nullable=False),
    Column("vector", LargeBinary, nullable=False),
)

overrides = Table(
    "overrides",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("override", JSON, nullable=False),
)

tombstones = Table(
    "tombstones",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("key", Text, primary_key=True),
)

purged = Table(
    "purged_images",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
)

vlm_usage = Table(
    "vlm_usage",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("memory", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("image", Text, nullable=False),  # the picture's digest
    Column("task", Text, nullable=False, server_default=""),
    Column("agent", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("calls", Integer, nullable=False),
    Column("input_tokens", Integer, nullable=False),
    Column("output_tokens", Integer, nullable=False),
    Column("cost", Double, nullable=False),
    Column("request", Text, nullable=False, server_default=""),  # a digest, under which the reply is found again
    Column("reply", Text),
    Index("vlm_usage_by_time", "time"),
    Index("vlm_usage_by_request", "request"),
)
