"""Chooses the routes of a sandbox's proxy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from twogate.isolation.network.routes import Brokering, Route


async def routes_for(brokering: "Brokering") -> "list[Route]":
    """Return the routes in the order in which they are offered a request.

    This runs whenever a sandbox starts, so import a route only where it is needed.
    """
    routes: list[Route] = []
    if brokering.settings.credentials and brokering.for_agent:
        from twogate.credentials.token_route import TokenRoute

        routes.append(TokenRoute(brokering))
    access = brokering.profile.access
    if brokering.profile.reaches_registries or access.registries:
        from twogate.credentials.registries import registry_routes

        routes += await registry_routes(brokering)
    if not brokering.for_agent:
        return routes
    if access.fetch or access.push:
        from twogate.credentials.git_http.route import git_routes

        around = git_routes(brokering)
        routes = [*around[:1], *routes, *around[1:]]
    return routes
