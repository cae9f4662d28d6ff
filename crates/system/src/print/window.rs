//! Prints what an aggregate or a window function has beside its arguments.

use itertools::Itertools;
use weft_parser::ast::{self, SortByDir, SortByNulls};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{Type, quote_identifier};

use super::expression::{Printed, Printer, simple};

/// The bits of a frame's options, as the grammar sets them.
const IS_WRITTEN: i32 = 0x1;
const UNITS: [(i32, &str); 3] = [(0x2, "RANGE"), (0x4, "ROWS"), (0x8, "GROUPS")];
const HAS_END: i32 = 0x10;
/// For the start. The next bit of each is for the end.
const BOUNDS: [(i32, &str); 5] = [
    (0x20, "UNBOUNDED PRECEDING"),
    (0x80, "UNBOUNDED FOLLOWING"),
    (0x200, "CURRENT ROW"),
    (0x800, "PRECEDING"),
    (0x2000, "FOLLOWING"),
];
const EXCLUSIONS: [(i32, &str); 3] =
    [(0x8000, " EXCLUDE CURRENT ROW"), (0x10000, " EXCLUDE GROUP"), (0x20000, " EXCLUDE TIES")];

impl Printer<'_> {
    fn plain(&self, node: &ast::Node) -> Option<String> {
        Some(self.typed(self.node(node)?, Type::Text).text)
    }

    /// Nothing if there are no keys.
    pub(super) fn order_by(
        &self,
        words: &str,
        keys: &[ast::Node],
        print: &dyn Fn(&ast::Node) -> Option<String>,
    ) -> Option<String> {
        let key = |node: &ast::Node| {
            let NodeEnum::SortBy(key) = node.node.as_ref()? else { return None };
            let direction = match (key.sortby_dir(), key.sortby_nulls()) {
                (SortByDir::SortbyUsing, _) => return None,
                (SortByDir::SortbyDesc, SortByNulls::SortbyNullsLast) => " DESC NULLS LAST",
                (SortByDir::SortbyDesc, _) => " DESC",
                (_, SortByNulls::SortbyNullsFirst) => " NULLS FIRST",
                _ => "",
            };
            Some(print(key.node.as_ref()?)? + direction)
        };
        let keys = keys.iter().map(key).collect::<Option<Vec<_>>>()?;
        Some(if keys.is_empty() { String::new() } else { format!("{words}{}", keys.join(", ")) })
    }

    fn frame(&self, window: &ast::WindowDef) -> Option<String> {
        let word = |words: &[(i32, &'static str)], shift: i32| {
            Some(words.iter().find(|own| window.frame_options & own.0 << shift != 0)?.1)
        };
        let bound = |shift, offset: &Option<Box<ast::Node>>| match offset.as_ref().map(|offset| self.node(offset)) {
            // The type of a bare string here depends on the key's.
            Some(offset) => {
                Some(format!("{} {}", offset.filter(|offset| offset.ty != Type::Unknown)?.text, word(&BOUNDS, shift)?))
            }
            None => word(&BOUNDS, shift).map(String::from),
        };
        let (unit, start, exclusion) =
            (word(&UNITS, 0)?, bound(0, &window.start_offset)?, word(&EXCLUSIONS, 0).unwrap_or_default());
        Some(match window.frame_options & HAS_END {
            0 => format!("{unit} {start}{exclusion}"),
            _ => format!("{unit} BETWEEN {start} AND {}{exclusion}", bound(1, &window.end_offset)?),
        })
    }

    fn window(&self, window: &ast::WindowDef) -> Option<String> {
        let keys = window.partition_clause.iter().map(|key| self.plain(key)).collect::<Option<Vec<_>>>()?;
        let parts = [
            if window.refname.is_empty() { String::new() } else { quote_identifier(&window.refname).into() },
            if keys.is_empty() { String::new() } else { format!("PARTITION BY {}", keys.join(", ")) },
            self.order_by("ORDER BY ", &window.order_clause, &|key| self.plain(key))?,
            if window.frame_options & IS_WRITTEN == 0 { String::new() } else { self.frame(window)? },
        ];
        Some(format!("({})", parts.iter().filter(|part| !part.is_empty()).join(" ")))
    }

    pub(super) fn named_windows(&self, windows: &[ast::Node]) -> Option<String> {
        let named = |node: &ast::Node| {
            let NodeEnum::WindowDef(window) = node.node.as_ref()? else { return None };
            Some(format!("{} AS {}", quote_identifier(&window.name), self.window(window)?))
        };
        Some(windows.iter().map(named).collect::<Option<Vec<_>>>()?.join(", "))
    }

    /// A function that exists only over a window, and has no overloads to choose among.
    fn window_function(&self, call: &ast::FuncCall) -> Option<Printed> {
        let (name, args) = (*name_parts(&call.funcname).last()?, self.nodes(&call.args)?);
        let ty = match name {
            "row_number" | "rank" | "dense_rank" => Type::Int8,
            "percent_rank" | "cume_dist" => Type::Float8,
            "ntile" => Type::Int4,
            "lag" | "lead" | "first_value" | "last_value" | "nth_value" => args.first()?.ty,
            _ => return None,
        };
        let arg = |(position, arg)| self.typed(arg, if position == 1 { Type::Int4 } else { ty }).text;
        Some(simple(format!("{name}({})", args.into_iter().enumerate().map(arg).join(", ")), ty))
    }

    fn ordered_set(&self, call: &ast::FuncCall) -> Option<Printed> {
        let (name, args) = (*name_parts(&call.funcname).last()?, self.nodes(&call.args)?);
        let key =
            |key: &ast::Node| if let NodeEnum::SortBy(key) = key.node.as_ref()? { self.child(&key.node) } else { None };
        let mut keys = call.agg_order.iter().map(|own| Some(key(own)?.ty)).collect::<Option<Vec<_>>>()?;
        if name == "percentile_cont" && keys[0] != Type::Interval {
            keys[0] = Type::Float8;
        }
        let (taken, ty) = match name {
            "percentile_cont" | "percentile_disc" if args.first()?.ty.element().is_some() => {
                (vec![Type::Float8.array()?], keys[0].array()?)
            }
            "percentile_cont" | "percentile_disc" | "mode" => (vec![Type::Float8], keys[0]),
            "rank" | "dense_rank" => (keys.clone(), Type::Int8),
            "percent_rank" | "cume_dist" => (keys.clone(), Type::Float8),
            _ => return None,
        };
        let args = args.into_iter().zip(taken).map(|(arg, ty)| if name.starts_with("percentile") { self.converted(arg, ty) } else { self.typed(arg, ty) }.text).join(", ");
        let order = self.order_by("ORDER BY ", &call.agg_order, &|key| match self.node(key)? {
            key if name == "percentile_cont" && key.ty != keys[0] => {
                Some(format!("({})", self.converted(key, keys[0]).text))
            }
            key => Some(key.text),
        })?;
        Some(simple(format!("{}({args}) WITHIN GROUP ({order})", quote_identifier(name)), ty))
    }

    pub(super) fn whole_call(&self, call: &ast::FuncCall) -> Option<Printed> {
        let mut printed = match call.over {
            _ if call.agg_within_group => self.ordered_set(call)?,
            Some(_) => self.window_function(call).or_else(|| self.call(call))?,
            None => self.call(call)?,
        };
        if !call.agg_within_group && (call.agg_star || call.agg_distinct || !call.agg_order.is_empty()) {
            let (name, args) = printed.text.strip_suffix(')')?.split_once('(')?;
            let start = if call.agg_star {
                "*"
            } else if call.agg_distinct {
                "DISTINCT "
            } else {
                ""
            };
            printed.text = format!(
                "{name}({start}{args}{})",
                self.order_by(" ORDER BY ", &call.agg_order, &|key| self.plain(key))?
            );
        }
        if let Some(filter) = &call.agg_filter {
            printed.text += &format!(" FILTER (WHERE {})", self.typed(self.node(filter)?, Type::Bool).text);
        }
        if let Some(window) = &call.over {
            printed.text += &format!(
                " OVER {}",
                if window.name.is_empty() { self.window(window)? } else { quote_identifier(&window.name).into() }
            );
        }
        Some(printed)
    }
}
