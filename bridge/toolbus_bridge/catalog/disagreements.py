"""Warns where a bridge's file says of a tool what only its workers' file decides."""

import logging

from toolbus.config.adaptations import ADAPTING_KEYS
from toolbus.config.policies import Policies
from toolbus.model.catalog import Definition

log = logging.getLogger(__name__)


def warn_of_disagreements(policies: Policies, definition: Definition) -> None:
    policies = policies.without_globs() if definition.is_library else policies
    name, version = definition.name, definition.version
    passed_over = definition.cache_obstacles.keys()
    if differences := policies.disagreement(name, version, definition.policy, passed_over):
        said = "%s gives %s another policy than its workers did (%s). Theirs holds."
        log.warning(said, policies.path, name, differences)
    asked = {key for layer in policies.layers(name, version) for key in layer}
    if ignored := (asked & ADAPTING_KEYS.keys()) - definition.sources.keys():
        said = "%s gives %s %s, which only a worker can apply. Put that in its workers' file."
        log.warning(said, policies.path, name, " and ".join(sorted(ignored)))
