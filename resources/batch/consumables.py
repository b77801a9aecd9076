"""The block that lists the consumable resources of a job. A job definition sets it, and a job may override it."""

from resources.batch.base import same_object
from tfplugin import Model, arg, between, block


class Consumable(Model):
    consumable_resource: str = arg("The resource's name or ARN. It must exist.", semantic_equals=same_object)
    quantity: int = arg("How much of it a job uses.", validator=between(0))


class Consumables(Model):
    consumable_resource_list: list[Consumable] = block(
        "A resource that the job uses. The job starts only once all of them are available."
    )
