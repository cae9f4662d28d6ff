import datetime
import os
import uuid
from decimal import Decimal

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, selectinload


class Base(DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "authors"
    __table_args__ = {"comment": "Who writes"}
    id: Mapped[int] = mapped_column(sa.Identity(), primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(40), unique=True, comment="In full")
    key: Mapped[uuid.UUID] = mapped_column(server_default=sa.text("gen_random_uuid()"))
    joined: Mapped[datetime.datetime] = mapped_column(sa.DateTime(timezone=True), server_default=sa.func.now())
    books: Mapped[list["Book"]] = relationship(cascade="all, delete", passive_deletes=True, order_by="Book.id")


class Book(Base):
    __tablename__ = "books"
    __table_args__ = (
        sa.CheckConstraint("price > 0", name="positive_price"),
        sa.Index("by_title", sa.text("lower(title)")),
        sa.Index("in_print", "author_id", postgresql_where=sa.text("state = 'sold'")),
        sa.Index("by_tags", "tags", postgresql_using="gin"),
    )
    id: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    author_id: Mapped[int] = mapped_column(sa.ForeignKey("authors.id", ondelete="CASCADE"))
    title: Mapped[str] = mapped_column(sa.Text)
    price: Mapped[Decimal] = mapped_column(sa.Numeric(8, 2), server_default="9.99")
    state: Mapped[str] = mapped_column(sa.Enum("draft", "sold", name="book_state"), server_default="draft")
    tags: Mapped[list[str] | None] = mapped_column(postgresql.ARRAY(sa.Text))
    facts: Mapped[dict | None] = mapped_column(postgresql.JSONB)


def differences(connection):
    context = MigrationContext.configure(connection, opts={"compare_type": True, "compare_server_default": True})
    return compare_metadata(context, Base.metadata)


engine = sa.create_engine(sa.make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
Base.metadata.create_all(engine)
Base.metadata.create_all(engine)
with engine.connect() as connection:
    assert differences(connection) == []

with Session(engine) as session, session.begin():
    books = [Book(title=f"Volume {n}", tags=["long", str(n)], facts={"pages": n}) for n in range(30)]
    session.add_all([Author(name="Ann", books=books), Author(name="Bob")])
    session.flush()
    assert [book.id for book in books] == list(range(1, 31))
    with pytest.raises(sa.exc.IntegrityError, match="authors_name_key"), session.begin_nested():
        session.add(Author(name="Ann"))
    upsert = (
        postgresql.insert(Author)
        .values(name="Bob")
        .on_conflict_do_update(index_elements=["name"], set_={"name": "Rob"})
    )
    assert session.scalar(upsert.returning(Author.name)) == "Rob"

with Session(engine) as session:
    author = session.scalars(sa.select(Author).options(selectinload(Author.books)).filter_by(name="Ann")).one()
    assert (len(author.books), author.books[0].price) == (30, Decimal("9.99"))
    wanted = sa.select(Book.title).where(Book.tags.contains(["7"]), Book.facts["pages"].as_integer() > 5)
    assert session.scalars(wanted.with_for_update(skip_locked=True)).all() == ["Volume 7"]

with engine.connect() as connection:
    op = Operations(MigrationContext.configure(connection))
    op.add_column("books", sa.Column("stock", sa.Integer, nullable=False, server_default="0"))
    op.alter_column("books", "title", type_=sa.String(100), new_column_name="name")
    op.create_unique_constraint("one_name", "books", ["author_id", "name"])
    op.execute("UPDATE books SET stock = id")
    inspector = sa.inspect(connection)
    columns = {column["name"]: column for column in inspector.get_columns("books")}
    assert (str(columns["name"]["type"]), columns["stock"]["default"]) == ("VARCHAR(100)", "0")
    assert inspector.get_foreign_keys("books")[0]["options"] == {"ondelete": "CASCADE"}
    assert inspector.get_check_constraints("books")[0]["sqltext"] == "price > 0::numeric"
    assert [key["column_names"] for key in inspector.get_unique_constraints("books")] == [["author_id", "name"]]
    assert differences(connection) != []
    connection.rollback()
    assert differences(connection) == []

Base.metadata.drop_all(engine)
assert sa.inspect(engine).get_table_names() == []
