"""Which of OPA's builtin functions a policy may call."""

TYPES = {
    "0": "null",
    "a": "an array",
    "b": "a boolean",
    "n": "a number",
    "o": "an object",
    "s": "a string",
    "t": "a set",
}
# The types that each argument may have, then those of the result. `*` is any.
_BY_SIGNATURE = """
    * > a: walk
    * > b: is_array is_boolean is_null is_number is_object is_set is_string semver.is_valid
    * > s: json.marshal type_name yaml.marshal
    * a > *: json.patch
    * o > s: json.marshal_with_options
    0bns > n: to_number
    a > *: object.union_n
    a > a: array.flatten array.reverse
    a > s: twogate_template
    a a > a: array.concat
    a n n > a: array.slice
    an > a: time.clock time.date
    an > s: time.format time.weekday
    an an > a: time.diff
    aost > n: count
    aot aot > *: object.subset
    ast ast > b: strings.any_prefix_match strings.any_suffix_match
    at > *: max min
    at > a: sort
    at > n: product sum
    n > n: abs bits.negate ceil floor round
    n n > a: numbers.range
    n n > n: bits.and bits.lsh bits.or bits.rsh bits.xor div mul plus rem
    n n > s: format_int
    n n n > a: numbers.range_step
    n n n n > n: time.add_date
    nt nt > nt: minus
    o * * > *: object.get
    o > s: urlquery.encode_object
    o > t: object.keys
    o aot > *: object.filter object.remove
    o at > *: json.filter json.remove
    o at > t: graph.reachable graph.reachable_paths
    o o > *: object.union
    o s > s: strings.replace_n
    os > a: json.verify_schema
    os os > a: json.match_schema
    s 0a s > b: glob.match
    s > *: json.unmarshal yaml.unmarshal
    s > a: io.jwt.decode
    s > b: base64.is_valid json.is_valid net.cidr_is_valid regex.is_valid trace yaml.is_valid
    s > n: time.parse_duration_ns time.parse_rfc3339_ns units.parse units.parse_bytes
    s > o: urlquery.decode_object uuid.parse
    s > s: base64.decode base64.encode base64url.decode base64url.encode base64url.encode_no_pad
    s > s: crypto.md5 crypto.sha1 crypto.sha256 glob.quote_meta hex.decode hex.encode lower
    s > s: strings.reverse trim_space upper urlquery.decode urlquery.encode
    s > t: net.cidr_expand
    s a > s: sprintf
    s at > s: concat
    s n n > s: substring
    s s > a: indexof_n regex.split split
    s s > b: contains crypto.hmac.equal endswith net.cidr_contains net.cidr_intersects
    s s > b: regex.match startswith
    s s > n: indexof semver.compare strings.count time.parse_ns
    s s > s: crypto.hmac.md5 crypto.hmac.sha1 crypto.hmac.sha256 crypto.hmac.sha512 trim
    s s > s: trim_left trim_prefix trim_right trim_suffix
    s s n > a: regex.find_all_string_submatch_n regex.find_n
    s s s > s: regex.replace replace
    s s s s > b: regex.template_match
    t > t: intersection union
    t t > t: and or
"""
SIGNATURES = {
    name: signature.replace("*", "".join(TYPES)).replace(">", "").split()
    for signature, _, names in (line.partition(":") for line in _BY_SIGNATURE.splitlines())
    for name in names.split()
}
ARITY = {name: len(types) - 1 for name, types in SIGNATURES.items()}
TEMPLATE = "twogate_template"
OPERATORS = {
    "Add": "plus",
    "Sub": "minus",
    "Mul": "mul",
    "Div": "div",
    "Mod": "rem",
    "Intersection": "and",
    "Union": "or",
}

REMOVED_IN_V1 = {
    "all": "`every`",
    "any": "`true in ...`",
    "re_match": "`regex.match`",
    "net.cidr_overlap": "`net.cidr_contains`",
    "set_diff": "the operator `-`",
    "cast_array": "`[x | some x in ...]`",
    "cast_set": "`{x | some x in ...}`",
    **{f"cast_{name}": f"`is_{name}`" for name in ("boolean", "null", "object", "string")},
}


_ONLY_IN_OPA = """
    crypto.parse_private_keys crypto.x509.parse_certificate_request
    crypto.x509.parse_certificates crypto.x509.parse_keypair crypto.x509.parse_rsa_private_key
    graphql.is_valid graphql.parse graphql.parse_and_verify graphql.parse_query
    graphql.parse_schema graphql.schema_is_valid io.jwt.verify_eddsa io.jwt.verify_es256
    io.jwt.verify_es384 io.jwt.verify_es512 io.jwt.verify_hs256 io.jwt.verify_hs384
    io.jwt.verify_hs512 io.jwt.verify_ps256 io.jwt.verify_ps384 io.jwt.verify_ps512
    io.jwt.verify_rs256 io.jwt.verify_rs384 io.jwt.verify_rs512 net.cidr_contains_matches
    net.cidr_merge providers.aws.sign_req regex.globs_match rego.metadata.chain rego.metadata.rule
    rego.parse_module strings.render_template uri.is_valid uri.parse
    equal gt gte lt lte neq
"""
ONLY_IN_OPA = frozenset(_ONLY_IN_OPA.split())

# A recorded decision must come out the same when it is evaluated again.
UNREPEATABLE = {
    "http.send": "uses the network; put the facts in a data file",
    "net.lookup_ip_addr": "uses the network; match on the host's name",
    "time.now_ns": "reads the clock; use time.parse_rfc3339_ns(input.time)",
    "io.jwt.decode_verify": "reads the clock",
    "crypto.x509.parse_and_verify_certificates": "reads the clock",
    "crypto.x509.parse_and_verify_certificates_with_options": "reads the clock",
    "io.jwt.encode_sign": "is random",
    "io.jwt.encode_sign_raw": "is random",
    "rand.intn": "is random",
    "uuid.rfc4122": "is random",
    "opa.runtime": "reads the environment; put the facts in a data file",
}
