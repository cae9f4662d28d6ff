//! The names of the parameters that may be given by name, and of output columns.

use weft_types::Value;

use crate::registry::Declarations;

pub(crate) fn name(all: &mut Declarations) {
    let zeros = [0, 0, 0, 0, 0, 0].map(Value::Int4).into_iter().chain([Value::Float8(0.0)]).collect::<Vec<_>>();
    all.name_arguments("make_interval", "years months weeks days hours mins secs", &zeros);
    let lax = "jsonb_in path replacement create_if_missing null_value_treatment";
    all.name_arguments("jsonb_set_lax", lax, &[true.into(), "use_json_null".into()]);
    all.name_arguments("random_normal", "mean stddev", &[0.0.into(), 1.0.into()]);
    for (functions, names) in [
        ("make_date", "year month day"),
        ("make_time", "hour min sec"),
        ("make_timestamp make_timestamptz", "year month mday hour min sec timezone"),
        ("jsonb_set", "jsonb_in path replacement create_if_missing"),
        ("jsonb_insert", "jsonb_in path replacement insert_after"),
        ("json_strip_nulls jsonb_strip_nulls", "target strip_in_arrays"),
        ("array_sort", "array descending nulls_first"),
        ("parse_ident", "str strict"),
        ("random", "min max"),
        ("uuidv7", "shift"),
        ("regexp_like regexp_match regexp_matches regexp_split_to_array regexp_split_to_table", "string pattern flags"),
        ("regexp_count", "string pattern start flags"),
        ("regexp_substr", "string pattern start N flags subexpr"),
        ("regexp_instr", "string pattern start N endoption flags subexpr"),
        ("regexp_replace", "string pattern replacement start N flags"),
    ] {
        functions.split(' ').for_each(|function| all.name_arguments(function, names, &[]));
    }
    let has_flags_for_start = |function: &&mut crate::Function| function.args.get(3) == Some(&weft_types::Type::Text);
    all.overloads("regexp_replace").filter(has_flags_for_start).for_each(|function| function.arg_names[3] = "flags");
    for name in ["json_array_elements", "json_array_elements_text", "jsonb_array_elements", "jsonb_array_elements_text"]
    {
        all.overloads(name).for_each(|function| function.result_name = Some("value"));
    }
}
