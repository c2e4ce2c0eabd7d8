"""An origin's handler whose products have versions, so that a test can tell an old answer from a new one."""

from tests.support.origin import Say
from tests.support.routes import product


class Shop:
    """Any `/NAME/ID` is the product. `/ids` lists them, and a POST to `/products` makes the next."""

    def __init__(self, origin, products=10):
        self._origin, origin.handler = origin, self
        self.stock(products)

    def stock(self, products):
        self.versions = dict.fromkeys(range(1, products + 1), 1)
        self.highest = products

    def create(self):
        self.highest += 1
        self.versions[self.highest] = 1
        return self.highest

    def change(self, id):
        self.versions[id] = self.versions.get(id, 0) + 1
        return self.versions[id]

    def gated(self, **gate):
        """The route of a product, with a gate that reads this shop's list."""
        return product(
            created_by={"path": "/products", "id_field": "id"}, gate={"ids": f"{self._origin.url}/ids"} | gate
        )

    @property
    def reads(self):
        """The targets of the products that the origin was asked for."""
        return [
            seen.target for seen in self._origin.requests if seen.method == "GET" and seen.target != "/ids"
        ]

    def __call__(self, request):
        if request.target == "/ids":
            return Say("".join(f"{id}\n" for id in self.versions))
        if request.method == "POST":
            return Say(self._item(self.create()), 201, {"Content-Type": "application/json"})
        id = int(request.target.split("/")[2])
        if request.method == "PUT":
            self.change(id)
        return Say(self._item(id)) if id in self.versions else Say("no such product", 404)

    def _item(self, id):
        return {"id": id, "version": self.versions[id]}
