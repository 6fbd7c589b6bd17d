"""Within the dbt process: corrects dbt's list of the warehouse's tables, which it makes only once."""

from typing import Any

_LONGEST_NAME = 63  # PostgreSQL's, at which dbt cuts a name to make room for its suffix.


def relist(adapter: Any, config: Any, node: Any) -> None:
    """List a node's table and its temporary ones again, as after a rollback or another process's write.

    Other nodes' entries are left alone, since their threads may be halfway through a swap.
    """
    cache, name = adapter.cache, node.identifier.lower()
    if (node.database, node.schema) not in cache:
        return

    def is_own(relation: Any) -> bool:
        stem, mark, _ = (other := relation.identifier.lower()).partition("__dbt_")
        return name in (other, stem) or bool(mark and len(other) == _LONGEST_NAME and name.startswith(stem))

    schema = adapter.Relation.create_from(config, node).without_identifier()
    with adapter.connection_named(node.unique_id):
        listed = list(filter(is_own, adapter.list_relations_without_caching(schema)))
    place = (node.database and node.database.lower(), node.schema.lower())
    with cache.lock:
        own = {key: each for key, each in cache.relations.items() if key[:2] == place and is_own(key)}
        # dbt's own `drop` would forget the views that read the table too.
        readers = [reader for each in own.values() for reader in each.referenced_by.values()]
        cache._remove_refs(list(own))
        for relation in listed:
            cache.add(relation)
        if table := cache.relations.get((*place, name)):
            for reader in readers:
                table.add_reference(reader)
