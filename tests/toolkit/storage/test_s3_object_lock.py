"""Uploads carry the checksums that a bucket with Object Lock demands. MinIO verifies those that are sent."""

import pytest

from patternops_core.toolkit.storage import objects
from tests.support.s3 import refusal, write_profile


@pytest.mark.s3
def test_the_store_and_published_files_send_a_checksum_with_each_upload(
    project, bucket, s3_proxy, monkeypatch
):
    def as_under_object_lock(request):
        names = {name.lower() for name in request.headers}
        is_upload = request.method == "PUT" and "x-amz-copy-source" not in names
        if is_upload and not names & {"content-md5", "x-amz-checksum-sha256"}:
            return refusal(400, "InvalidRequest")
        return request.forward()

    monkeypatch.setattr(objects, "PART_BYTES", 5 << 20)
    s3_proxy.answer = as_under_object_lock
    store, files = (
        bucket.place(*each, endpoint=s3_proxy.endpoint) for each in (("delta", "store"), ("files", "data"))
    )
    write_profile(project, store=store, connections={"lake": files})
    project.pipeline(
        """
        s: {transform: "select repeat('x', 6000) as v from (select unnest(range(1000)))"}
        out: {publish: {dataset: s, to: lake, object: out.csv}}
        """
    )

    project.complete()

    assert len(bucket.get("data/out.csv").splitlines()) == 1001
    assert all(
        any(sign in each for each in s3_proxy.seen if "PUT" in each)
        for sign in ("partNumber=2", "_delta_log")
    )
    project.cli("doctor")


@pytest.mark.s3
def test_checksums_can_be_turned_off_for_a_server_that_refuses_them(project, bucket, s3_proxy, monkeypatch):
    def without_checksums(request):
        has_one = any(name.lower().startswith("x-amz-checksum") for name in request.headers)
        return refusal(501, "NotImplemented") if has_one else request.forward()

    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_REQUIRED")
    s3_proxy.answer = without_checksums
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline("s: {transform: select 1 as n}")

    project.complete()
