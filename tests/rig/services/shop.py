"""A FastAPI app on loopback, whose every request openapi-core checks against its document."""

import contextlib
import socket
import threading
from datetime import date
from typing import Annotated, Literal

import uvicorn
from fastapi import (
    Cookie,
    Depends,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Query,
    Request,
    Response,
    UploadFile,
)
from fastapi.security import APIKeyHeader
from openapi_core import OpenAPI
from openapi_core.contrib.starlette import StarletteOpenAPIRequest
from pydantic import BaseModel, Field

KEY = "the-shops-key"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(gt=0)


class Dog(BaseModel):
    kind: Literal["dog"]
    friends: list["Dog"] = []


class Order(BaseModel):
    id: int
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    note: str | None = None


def check_key(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
    if key != KEY:
        raise HTTPException(403, "That is not the key.")


def new_app(requests):
    app = FastAPI(
        title="Shop",
        dependencies=[Depends(check_key)],
        generate_unique_id_function=lambda route: route.name,
    )

    @app.middleware("http")
    async def keep(request: Request, below):
        requests.append(StarletteOpenAPIRequest(request, await request.body()))
        return await below(request)

    @app.get("/orders")
    def find_orders(
        ids: Annotated[list[int], Query()],
        since: date,
        x_tenant: Annotated[str, Header()],
        language: Annotated[str, Cookie()],
        paid: bool = True,
        words: str = "",
    ):
        return [ids, since, x_tenant, language, paid, words]

    @app.put("/orders/{id}")
    def put_order(id: int, order: Order):
        if id == 404:
            raise HTTPException(404, "There is no such order.")
        return {"id": id, "order": order}

    @app.delete("/orders/{id}", status_code=204)
    def delete_order(id: int):
        pass

    @app.post("/notes")
    def add_note(text: Annotated[str, Form()], urgent: Annotated[bool, Form()]):
        return {"text": text, "urgent": urgent}

    @app.post("/photos", response_class=Response)
    async def mirror_photo(photo: UploadFile, caption: Annotated[str, Form()]):
        return Response(
            await photo.read(),
            media_type=photo.content_type,
            headers={"link": f"{photo.filename} {caption}"},
        )

    return app


class Shop(contextlib.AbstractContextManager):
    def __init__(self):
        self.requests = []
        self._app = new_app(self.requests)
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = uvicorn.Server(uvicorn.Config(self._app, log_config=None, loop="asyncio"))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def validate(self, request):
        OpenAPI.from_dict(self._app.openapi()).validate_request(request)

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()
