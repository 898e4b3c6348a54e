"""Which of OPA's builtin functions a policy may call."""

_BY_ARITY = {
    0: """
        set
    """,
    1: """
        abs array.flatten array.reverse base64.decode base64.encode base64.is_valid
        base64url.decode base64url.encode base64url.encode_no_pad bits.negate ceil count
        crypto.md5 crypto.sha1 crypto.sha256 floor glob.quote_meta hex.decode hex.encode
        intersection io.jwt.decode is_array is_boolean is_null is_number is_object is_set
        is_string json.is_valid json.marshal json.unmarshal json.verify_schema lower max min
        net.cidr_expand net.cidr_is_valid object.keys object.union_n product regex.is_valid round
        semver.is_valid sort strings.reverse sum time.clock time.date time.format
        time.parse_duration_ns time.parse_rfc3339_ns time.weekday to_number trace trim_space
        type_name union units.parse units.parse_bytes upper urlquery.decode urlquery.decode_object
        urlquery.encode urlquery.encode_object uuid.parse walk yaml.is_valid yaml.marshal
        yaml.unmarshal
    """,
    2: """
        array.concat bits.and bits.lsh bits.or bits.rsh bits.xor concat contains crypto.hmac.equal
        crypto.hmac.md5 crypto.hmac.sha1 crypto.hmac.sha256 crypto.hmac.sha512 endswith format_int
        graph.reachable graph.reachable_paths indexof indexof_n json.filter
        json.marshal_with_options json.match_schema json.patch json.remove net.cidr_contains
        net.cidr_intersects numbers.range object.filter object.remove object.subset object.union
        regex.match regex.split semver.compare split sprintf startswith strings.any_prefix_match
        strings.any_suffix_match strings.count strings.replace_n time.diff time.parse_ns trim
        trim_left trim_prefix trim_right trim_suffix
    """,
    3: """
        array.slice glob.match numbers.range_step object.get regex.find_all_string_submatch_n
        regex.find_n regex.replace replace substring
    """,
    4: """
        regex.template_match time.add_date
    """,
}
ARITY = {name: arity for arity, names in _BY_ARITY.items() for name in names.split()}

USE_OPA = "To keep this as it is, run the policy on an OPA server, with `policy.opa`"

_ONLY_IN_OPA = """
    crypto.parse_private_keys crypto.x509.parse_and_verify_certificates
    crypto.x509.parse_and_verify_certificates_with_options crypto.x509.parse_certificate_request
    crypto.x509.parse_certificates crypto.x509.parse_keypair crypto.x509.parse_rsa_private_key
    graphql.is_valid graphql.parse graphql.parse_and_verify graphql.parse_query
    graphql.parse_schema graphql.schema_is_valid io.jwt.verify_eddsa io.jwt.verify_es256
    io.jwt.verify_es384 io.jwt.verify_es512 io.jwt.verify_hs256 io.jwt.verify_hs384
    io.jwt.verify_hs512 io.jwt.verify_ps256 io.jwt.verify_ps384 io.jwt.verify_ps512
    io.jwt.verify_rs256 io.jwt.verify_rs384 io.jwt.verify_rs512 net.cidr_contains_matches
    net.cidr_merge providers.aws.sign_req regex.globs_match rego.metadata.chain rego.metadata.rule
    rego.parse_module strings.render_template uri.is_valid uri.parse
"""
ONLY_IN_OPA = frozenset(_ONLY_IN_OPA.split())

# A recorded decision must come out the same when it is evaluated again.
UNREPEATABLE = {
    "http.send": "uses the network; put the facts in a data file",
    "net.lookup_ip_addr": "uses the network; match on the host's name",
    "time.now_ns": "reads the clock; use time.parse_rfc3339_ns(input.time)",
    "io.jwt.decode_verify": "reads the clock",
    "io.jwt.encode_sign": "is random",
    "io.jwt.encode_sign_raw": "is random",
    "rand.intn": "is random",
    "uuid.rfc4122": "is random",
    "opa.runtime": "reads the environment; put the facts in a data file",
}
