import getpass
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pymysql


def _connect(url):
    if url.startswith("postgresql"):
        return psycopg.connect(url)
    if url.startswith("mysql"):
        parts = urlsplit(url)
        return pymysql.connect(
            host=parts.hostname,
            port=parts.port,
            user=parts.username,
            password=parts.password,
            database=parts.path[1:],
        )
    return sqlite3.connect(url.removeprefix("sqlite:///"))


def _connect_as_owner(url):
    """MariaDB's installer makes an account for the user who ran it, on the server's socket."""
    with closing(_connect(url)) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT @@socket")
        return pymysql.connect(unix_socket=cursor.fetchone()[0], user=getpass.getuser())


def execute(url, *statements, connect=_connect):
    with closing(connect(url)) as connection:
        for statement in statements:
            connection.cursor().execute(statement)
        connection.commit()


def select(url, query):
    with closing(_connect(url)) as connection:
        cursor = connection.cursor()
        cursor.execute(query)
        return list(cursor.fetchall())


@contextmanager
def new_sessions_have(url, **settings):
    """Changes the server's defaults for the length of the block."""
    if url.startswith("postgresql"):
        change, connect = "ALTER ROLE app SET", _connect
    else:
        change, connect = "SET GLOBAL", _connect_as_owner
    execute(url, *(f"{change} {k} = {value}" for k, value in settings.items()), connect=connect)
    try:
        yield
    finally:
        execute(url, *(f"{change} {name} = DEFAULT" for name in settings), connect=connect)
