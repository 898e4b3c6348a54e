def test_the_page_describes_every_route_and_loads_nothing(service):
    assert service.send(None, "GET", "/docs").status_code == 401
    page = service.send("agent", "GET", "/docs")
    for path, methods in service.get("agent", "/openapi.json")["paths"].items():
        for method in methods:
            assert f"<h2>{method.upper()} {path}</h2>" in page.text
    assert "once | session" in page.text
    assert "<script" not in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
