"""With no argument, writes for ever and prints each key that a majority has acknowledged.
Given a member, prints the keys that it has once it has seen one more write. Given "primary", prints its name."""

import itertools
import sys
import time

import pymongo

HOSTS = [f"mongodb-0{n}.mongodb.internal" for n in range(3)]
keys = pymongo.MongoClient(HOSTS, replicaSet="rs0", w="majority", timeoutMS=5000).test.keys

if sys.argv[1:] == ["primary"]:
    print(keys.database.command("hello")["primary"].split(".")[0])
    sys.exit()

if len(sys.argv) > 1:
    last = keys.insert_one({}).inserted_id
    copy = pymongo.MongoClient(sys.argv[1], directConnection=True).test.keys
    while not copy.find_one(last):
        time.sleep(0.1)
    print(*(document["_id"] for document in copy.find()))
    sys.exit()

for n in itertools.count():
    try:
        print(keys.insert_one({"_id": f"key-{n}"}).inserted_id, flush=True)
    except pymongo.errors.PyMongoError as error:
        print(error, file=sys.stderr)
    time.sleep(0.05)
