"""The built-in functions that are known to be harmless, and those that hide what they reach.

A name is harmless only if it is so in every database that has it. So `sleep`, locks, sequences,
settings and whatever reads a file are left out.
"""

import re

from twogate.actions.sql.lexer import words

_SYNTAX = """all any array case cast coalesce convert decode exists extract greatest grouping
grouping_id if iff ifnull iif interval isnull least list map match nullif nullifzero nvl nvl2 row
safe_cast some struct try try_cast try_convert tuple typeof values zeroifnull named_struct multiif
"""
_AGGREGATES = """any_value approx_count_distinct approx_distinct approx_percentile approx_quantile
approx_quantiles approx_top_count arbitrary arg_max arg_min argmax argmin array_agg array_concat_agg
avg avgif bit_and bit_or bit_xor bool_and bool_or collect_list collect_set corr count count_big
count_if countif covar_pop covar_samp every first grouparray group_concat groupuniqarray histogram
last listagg logical_and logical_or max max_by maxif median min min_by minif mode percentile
percentile_approx percentile_cont percentile_disc product quantile quantile_cont quantile_disc
quantileexact quantiles range_agg regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope
regr_sxx regr_sxy regr_syy std stddev stddev_pop stddev_samp stdev stdevp string_agg sum sumif topk
total uniq uniqexact uniqif var var_pop var_samp variance varp cume_dist dense_rank first_value lag
last_value lead nth_value ntile percent_rank rank ratio_to_report row_number anyif anylast
approx_top_k approx_top_sum argmaxif argminif array_union_agg array_unique_agg avgmerge booland_agg
boolor_agg conditional_change_event conditional_true_event countdistinct countmerge geometric_mean
grouparrayif kurtosis mad map_agg medianif object_agg quantileif quantilemerge quantiletdigest
quantiletiming retention sequencecount sequencematch skew skewness stddevpop stddevsamp summap
summerge uniqcombined uniqexactif uniqmerge windowfunnel
"""
_NUMBERS = """abs acos acosh asin asinh atan atan2 atanh bit_count cbrt ceil ceiling conv cos cosh
cot degrees div div0 exp factorial floor gcd intdiv is_inf is_nan isfinite isinf isnan isnumeric lcm
ln log log10 log2 mod pi pow power radians rand random round safe_add safe_divide safe_multiply
safe_subtract scale sign sin sinh sqrt square tan tanh trim_scale trunc truncate width_bucket
div0null ieee_divide range_bucket seq4 seq8 uniform to_double try_to_decimal try_to_double
try_divide
"""
_TEXT = """ascii bin bit_length btrim char char_length character_length charindex chr concat
concat_ws contains contains_substr convert_from convert_to crc32 datalength difference elt empty
encode ends_with endswith farm_fingerprint field find_in_set format from_base64 from_hex
gen_random_uuid generate_uuid glob hash hex initcap instr lcase left len length levenshtein like
likelihood likely locate lower lpad ltrim md5 mid newid normalize notempty octet_length ord overlay
patindex phraseto_tsquery plainto_tsquery position printf quote quote_ident quote_literal
quote_nullable quotename randomblob regexp_contains regexp_count regexp_extract regexp_extract_all
regexp_instr regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array
regexp_substr repeat replace replaceall replicate reverse right rpad rtrim setweight sha1 sha2
sha224 sha256 sha384 sha512 similarity soundex space split split_part splitbychar starts_with
startswith str str_split strcmp string_to_array strpos stuff substr substring substring_index
to_base64 to_hex to_tsquery to_tsvector translate trim ts_headline ts_rank ts_rank_cd ucase unaccent
unhex unicode unlikely upper uuid websearch_to_tsquery zeroblob bm25 highlight snippet bin_to_uuid
uuid_to_bin inet_aton inet_ntoa inet6_aton inet6_ntoa cityhash64 siphash64 domain domainwithoutwww
editdistance extractall extracturlparameter formatreadablequantity formatreadablesize
formatreadabletimedelta jaro_winkler_similarity jarowinkler_similarity lowerutf8 parse_url
positioncaseinsensitive regexp_split regexp_substr_all replaceregexpall replaceregexpone
splitbystring strtok strtok_to_array sys_connect_by_path url_decode url_encode url_extract_host
url_extract_parameter url_extract_path url_extract_query word_similarity
"""
_TIMES = """add_months adddate addtime age clock_timestamp convert_timezone convert_tz curdate
current_date current_datetime current_time current_timestamp curtime date date_add date_bin
date_diff date_format date_from_parts date_parse date_part date_sub date_trunc dateadd datediff
datefromparts datename datepart datetime datetime_add datetime_diff datetime_sub datetime_trunc
datetrunc day dayname dayofmonth dayofweek dayofyear eomonth epoch epoch_ms format_date
format_datetime format_timestamp formatdatetime from_days from_unixtime generate_date_array getdate
getutcdate hour isdate julianday justify_days justify_hours justify_interval last_day localtime
localtimestamp make_date make_interval make_time make_timestamp make_timestamptz makedate maketime
microsecond minute month monthname months_between next_day now parse_date parse_datetime
parse_timestamp period_add period_diff quarter sec_to_time second statement_timestamp str_to_date
strftime strptime subdate subtime sysdate sysdatetime sysutcdatetime time time_bucket time_format
time_to_sec timediff timeofday timestamp timestamp_add timestamp_diff timestamp_micros
timestamp_millis timestamp_seconds timestamp_sub timestamp_trunc timestampadd timestampdiff timezone
to_char to_date to_days to_decimal to_number to_timestamp to_unixtime to_varchar today
transaction_timestamp try_to_date try_to_number try_to_timestamp unix_date unix_millis unix_seconds
unix_timestamp unixepoch utc_date utc_time utc_timestamp week weekday weekofyear year yearweek
yesterday daterange int4range int8range numrange tsrange tstzrange isempty lower_inf upper_inf
adddays addhours addmonths at_timezone day_of_month day_of_week day_of_year dayofweekiso format_time
from_iso8601_date from_iso8601_timestamp from_utc_timestamp fromunixtimestamp
generate_timestamp_array last_day_of_month numtodsinterval parse_time parsedatetimebesteffort
parsedatetimebesteffortornull subtractdays subtracthours subtractmonths time_diff time_slice
time_trunc timeadd to_iso8601 to_time to_timestamp_ltz to_timestamp_ntz to_timestamp_tz
to_utc_timestamp try_strptime unix_micros week_of_year weekiso
"""
_COLLECTIONS = """array_append array_cat array_concat array_construct array_contains array_dims
array_distinct array_fill array_join array_length array_lower array_ndims array_position
array_positions array_prepend array_remove array_replace array_reverse array_size array_slice
array_sort array_to_json array_to_string array_upper arrayfilter arrayjoin arraymap cardinality
element_at get_json_object get_path has isjson json json_agg json_array json_array_length
json_arrayagg json_build_array json_build_object json_contains json_contains_path json_depth
json_exists json_extract json_extract_array json_extract_path json_extract_path_text
json_extract_scalar json_extract_string json_group_array json_group_object json_insert json_keys
json_length json_merge_patch json_object json_object_agg json_objectagg json_overlaps json_patch
json_pretty json_query json_query_array json_quote json_remove json_replace json_search json_set
json_strip_nulls json_type json_typeof json_unquote json_valid json_value json_value_array jsonb
jsonb_agg jsonb_array_length jsonb_build_array jsonb_build_object jsonb_exists jsonb_extract_path
jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg jsonb_path_exists
jsonb_path_match jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_set
jsonb_strip_nulls jsonb_typeof jsonextract jsonextractint jsonextractstring list_contains
list_filter list_sort list_transform list_value map_keys map_values num_nonnulls num_nulls
object_construct offset ordinal parse_json row_to_json safe_offset safe_ordinal size to_json
to_json_string to_jsonb try_parse_json array_compact array_except array_intersect array_intersection
array_max array_min array_union arraycount arraydistinct arrayelement arrayexists arraysort
arraystringconcat arraysum arrays_overlap arrays_zip from_json hasall hasany indexof json_format
json_parse json_size jsonextractarrayraw jsonextractbool jsonextractfloat jsonextractraw
jsonextractuint jsonhas list_avg list_concat list_distinct list_extract list_max list_min
list_position list_sum map_entries object_keys sort_array struct_pack
"""
_ABOUT_THE_DATABASE = """col_description current_database current_role current_schema
current_schemas current_setting current_user database db_name format_type has_table_privilege
obj_description object_id object_name pg_column_size pg_database_size pg_get_constraintdef
pg_get_expr pg_get_indexdef pg_get_userbyid pg_get_viewdef pg_indexes_size pg_relation_size
pg_size_pretty pg_table_is_visible pg_table_size pg_total_relation_size pg_typeof schema schema_name
session_user sqlite_version to_regclass user version current_account current_catalog current_version
current_warehouse currentdatabase has_column_privilege has_schema_privilege object_schema_name
pg_backend_pid pg_blocking_pids pg_get_functiondef pg_get_triggerdef pg_is_in_recovery
pg_postmaster_start_time type_name
"""
_SHAPES_AND_VECTORS = """st_area st_asgeojson st_astext st_buffer st_centroid st_collect st_contains
st_covers st_distance st_distance_sphere st_distancesphere st_dwithin st_envelope st_extent
st_geogfromtext st_geogpoint st_geohash st_geomfromgeojson st_geomfromtext st_intersection
st_intersects st_isvalid st_length st_makeenvelope st_makeline st_makepoint st_point st_setsrid
st_simplify st_srid st_transform st_union st_within st_x st_y cosine_distance inner_product
l2_distance vector_dims
"""
_IN_BIGQUERY = words(
    """hll_count.extract hll_count.init hll_count.merge hll_count.merge_partial net.host
    net.ip_from_string net.ip_to_string net.ip_trunc net.public_suffix net.reg_domain
    net.safe_ip_from_string"""
)
TABLE_FUNCTIONS = words(
    """duckdb_columns duckdb_constraints duckdb_indexes duckdb_schemas duckdb_tables duckdb_views
    explode flatten generate_array generate_series generate_subscripts generator json_array_elements
    json_array_elements_text json_each json_each_text json_object_keys json_table
    json_to_record json_to_recordset json_tree jsonb_array_elements jsonb_array_elements_text
    jsonb_each jsonb_each_text jsonb_object_keys jsonb_path_query jsonb_to_record
    jsonb_to_recordset numbers openjson posexplode range regexp_matches regexp_split_to_table
    split_to_table string_split string_to_table table unnest"""
)
"""The harmless ones that give rows. After FROM, any other name may be a table with arguments."""
TAKE_A_FUNCTION = words("arraycount arrayexists arrayfilter arraymap arraysort arraysum")
"""The harmless ones whose first argument may be another function's name."""
_HARMLESS = TABLE_FUNCTIONS.union(
    *map(str.split, (_SYNTAX, _AGGREGATES, _NUMBERS, _TEXT, _TIMES, _COLLECTIONS)),
    *map(str.split, (_ABOUT_THE_DATABASE, _SHAPES_AND_VECTORS)),
)
_CLICKHOUSE_CONVERSIONS = re.compile(
    r"to(?:(?:u?int|float|decimal)\d+(?:orzero|ornull)?|string|date(?:time)?(?:32|64)?|year|month"
    r"|quarter|hour|minute|monday|dayof(?:week|month|year)|startof[a-z]+|yyyymm(?:dd)?"
    r"|unixtimestamp|timezone|typename|interval[a-z]+)"
)
_BUILT_IN_SCHEMAS = {"": "pg_catalog", "postgres": "pg_catalog", "bigquery": "safe"}

_HIDING = re.compile(
    r"(?:query|table|cursor|schema|database)_to_xml\w*|dblink\w*|crosstab\d?|connectby|xpath_table"
    r"|ts_stat|ts_rewrite|pg_read_\w*file|lo_import|get_raw_page|bt_page_items|pg_logical_slot_\w+"
    r"|pg_background_launch|schedule\w*|load_file|load_extension|readfile|eval|sha3_query"
    r"|sqlite_db(?:page|data)|open(?:query|rowset|datasource)|fn_dblog|external_query|identifier"
    r"|result_scan|to_query|query|query_table|json_execute_serialized_sql|read_\w+"
    r"|(?:postgres|mysql|sqlite)_(?:query|scan\w*|execute)|(?:dict|join)get\w*|dicthas|dictionary"
    r"|merge|remote\w*|cluster\w*|loop|mysql|postgresql|sqlite|[jo]dbc|executable"
    r"|(?:global)?(?:not)?(?:null)?in|getxml\w*|xmlquery|histogram\w*"
    r"|table_changes\w*|sniff_csv|st_read\w*|mergetree\w+"
    r"|(?:parquet|iceberg|delta|arrow)_(?:scan\w*|\w*metadata|snapshots)"
    r"|(?:s3|gcs|hdfs|iceberg|deltalake|hudi|azureblobstorage|file|url)(?:s3|local)?(?:cluster)?"
)


def is_harmless(name: str, dialect: str) -> bool:
    """Whether a function, named in lower case and perhaps with its schema, only computes."""
    schema, _, bare = name.rpartition(".")
    if schema and schema != _BUILT_IN_SCHEMAS.get(dialect):
        return dialect == "bigquery" and name in _IN_BIGQUERY
    is_conversion = dialect == "clickhouse" and _CLICKHOUSE_CONVERSIONS.fullmatch(bare)
    return bare in _HARMLESS or bool(is_conversion)


def hides_tables(name: str) -> bool:
    """Whether it is known to run a query, or read a table or a file, that its arguments name."""
    return _HIDING.fullmatch(name.rpartition(".")[2].lower()) is not None
