#!/opt/mongodb/bin/python
"""Talks to this node's mongod. Usage: mongodb-member check | leader | initiate HOST..."""

import sys
from datetime import timedelta

import pymongo

MAX_LAG = timedelta(seconds=10)
admin = pymongo.MongoClient("127.0.0.1", directConnection=True, serverSelectionTimeoutMS=2000).admin


def check() -> None:
    """Passes if the set has a primary, and this member is that one or is close behind it."""
    members = admin.command("replSetGetStatus")["members"]
    this = next(member for member in members if member.get("self"))
    primary = next((member for member in members if member["stateStr"] == "PRIMARY"), None)
    if this["stateStr"] not in ("PRIMARY", "SECONDARY"):
        sys.exit(f"this member is in the state {this['stateStr']}")
    if not primary:
        sys.exit("the set has no primary")
    if (lag := primary["optimeDate"] - this["optimeDate"]) > MAX_LAG:
        sys.exit(f"this member is {lag} behind the primary")


def leader() -> None:
    if not admin.command("hello")["isWritablePrimary"]:
        sys.exit("this member is not the primary")


def initiate(*hosts: str) -> None:
    if admin.command("hello").get("isreplicaset"):  # true only until it is in a set
        admin.command("replSetInitiate", {"_id": "rs0", "members": [{"_id": n, "host": host} for n, host in enumerate(hosts)]})


try:
    {"check": check, "leader": leader, "initiate": initiate}[sys.argv[1]](*sys.argv[2:])
except pymongo.errors.PyMongoError as error:
    sys.exit(str(error).split(", ")[0])
