"""The consumable resources that a job needs. A definition sets them, and a job may override them."""

from resources.batch.base import same_object
from tfplugin import Model, arg, between, block


class Need(Model):
    consumable_resource: str = arg("The resource's name or ARN. It must exist.", semantic_equals=same_object)
    quantity: int = arg("How much of it a job holds.", validator=between(0))


class Needs(Model):
    consumable_resource_list: list[Need] = block(
        "A resource that the job holds. It starts only once all of them are available."
    )
