//! Describes a plan in the layout of PostgreSQL's EXPLAIN, with the user's own names.

use std::collections::HashMap;

use itertools::Itertools;
use weft_binder::{Action, ColumnId, Op, Scalar, SortKey, SubqueryKind};
use weft_functions::Comparison;
use weft_types::{Category, quote_identifier, quote_literal};

use crate::{Join, JoinKind, Node, Physical, Planned, Scan};

/// A node, with the projections and filters above it.
pub struct Described {
    /// Such as `IndexScan using t_pkey on t`.
    pub title: String,
    /// The parts of the title, for programs.
    pub traits: Vec<(&'static str, String)>,
    pub outputs: Vec<String>,
    pub details: Vec<(&'static str, String)>,
    pub rows: f64,
    /// Its position among the nodes that [`explain`] lists.
    pub number: usize,
    pub inputs: Vec<Described>,
    /// For the root, the WITH queries and the subplans, each with its name.
    pub attached: Vec<(String, Described)>,
}

pub fn explain(planned: &Planned) -> (Described, Vec<&Physical>) {
    let ctes = planned.ctes.iter().flatten().map(|cte| (format!("CTE {}", cte.name), &cte.plan));
    let subplans = planned
        .subplans
        .iter()
        .zip(1..)
        .filter_map(|(subplan, number)| Some((format!("Apply SubPlan {number}"), &subplan.as_ref()?.plan)));
    let attached: Vec<(String, &Physical)> = ctes.chain(subplans).collect();
    let nodes = planned.nodes();
    let is_qualified = nodes.iter().filter(|plan| matches!(plan.node, Node::Scan(_))).count() > 1;
    let mut writer = Writer { planned, is_qualified, computed: HashMap::new(), listed: Vec::new() };
    nodes.iter().rev().for_each(|node| writer.name_outputs(node));
    let mut root = writer.node(&planned.root);
    root.attached = attached.into_iter().map(|(name, plan)| (name, writer.node(plan))).collect();
    (root, writer.listed)
}

/// Longer descriptions of a computed column are cut, since one may be built from others again and again.
const COMPUTED_CHARS_MAX: usize = 200;

struct Writer<'a> {
    planned: &'a Planned,
    is_qualified: bool,
    computed: HashMap<ColumnId, String>,
    listed: Vec<&'a Physical>,
}

type Details = Vec<(&'static str, String)>;

impl<'a> Writer<'a> {
    fn name_outputs(&mut self, plan: &Physical) {
        let texts: Vec<(ColumnId, String)> = match &plan.node {
            Node::Project { exprs, .. } => {
                plan.outputs.iter().copied().zip(exprs.iter().map(|e| self.scalar(e))).collect()
            }
            Node::Aggregate { calls, .. } => {
                let arguments = |args: &[Scalar]| if args.is_empty() { "*".to_owned() } else { self.list(args) };
                calls
                    .iter()
                    .map(|call| (call.output, format!("{}({})", call.function.name, arguments(&call.args))))
                    .collect()
            }
            Node::Window { window, .. } => window
                .calls
                .iter()
                .map(|call| (call.output, format!("{}({})", call.function.name(), self.list(&call.args))))
                .collect(),
            _ => Vec::new(),
        };
        for (id, text) in texts {
            self.computed.entry(id).or_insert_with(|| text.chars().take(COMPUTED_CHARS_MAX).collect());
        }
    }

    fn node(&mut self, plan: &'a Physical) -> Described {
        // Projections and filters are details of the node below them.
        let (mut shown, mut filters) = (plan, Vec::new());
        while let Node::Project { input, .. } | Node::Filter { input, .. } = &shown.node {
            if let Node::Filter { predicate, .. } = &shown.node {
                filters.insert(0, ("Filter", self.scalar(predicate)));
            }
            shown = input;
        }
        let ((title, mut details), number) = (self.describe(shown), self.listed.len());
        self.listed.push(plan);
        details.extend(filters);
        details.retain(|detail| !detail.1.is_empty());
        let mut traits = vec![("Node Type", title.split(' ').next().unwrap_or_default().to_owned())];
        match &shown.node {
            Node::Scan(scan) => {
                traits.extend([("Relation Name", scan.table.name.clone()), ("Alias", scan.alias.clone())]);
                traits.extend(title.contains(" using ").then(|| ("Index Name", scan.index().name.clone())));
            }
            Node::HashJoin(Join { kind, .. })
            | Node::LookupJoin(Join { kind, .. })
            | Node::InterleavedJoin(Join { kind, .. }, _)
            | Node::Apply { kind, .. } => traits.push(("Join Type", format!("{kind:?}"))),
            _ => {}
        }
        let outputs = plan.outputs.iter().map(|&id| self.name(id)).collect();
        let inputs = shown.inputs().into_iter().map(|input| self.node(input)).collect();
        Described { title, traits, outputs, details, rows: plan.rows, number, inputs, attached: Vec::new() }
    }

    fn describe(&self, plan: &Physical) -> (String, Details) {
        let plain = |title: &str| (title.to_owned(), Vec::new());
        let keyed = |title: &str, label, keys: String| (title.to_owned(), vec![(label, keys)]);
        match &plan.node {
            Node::Scan(scan) => self.scan(scan),
            Node::System { view, .. } => plain(&format!("SystemScan on {}", view.name)),
            Node::Sequence(sequence) => plain(&format!("SequenceScan on {}", quote_identifier(&sequence.name))),
            Node::Values(_) | Node::Supplied | Node::Project { .. } | Node::Filter { .. } => plain("Values"),
            Node::Cte(id) => {
                plain(&format!("CteScan on {}", self.planned.ctes[*id].as_ref().map_or("", |cte| &cte.name)))
            }
            Node::WorkTable(_) => plain("WorkTableScan"),
            Node::Expand { calls, .. } => keyed("FunctionScan", "Call", self.list(calls)),
            Node::HashJoin(join) if join.keys.is_empty() => self.join("NestedLoop", join),
            Node::HashJoin(join) => self.join("HashJoin", join),
            Node::LookupJoin(join) => self.join("LookupJoin", join),
            Node::InterleavedJoin(join, _) => self.join("InterleavedJoin", join),
            Node::Apply { kind, subplan, residual, .. } => {
                let title = format!("Apply{} SubPlan {}", kind_suffix(*kind), subplan + 1);
                keyed(&title, "Join Filter", self.list(residual.as_slice()))
            }
            Node::Aggregate { groups, .. } => keyed("Aggregate", "Group Key", self.names(groups)),
            Node::Window { window, .. } => keyed("Window", "Partition Key", self.names(&window.partition)),
            Node::Distinct { keys, .. } => keyed("Distinct", "Key", self.names(keys)),

            Node::Sort { keys, .. } => keyed("Sort", "Sort Key", keys.iter().map(|key| self.sort_key(key)).join(", ")),
            Node::Limit { .. } => plain("Limit"),
            Node::SingleRow(_) => plain("SingleRow"),
            Node::Union(_) => plain("Append"),
            Node::SetOperation { is_except, keeps_duplicates, .. } => {
                let name = if *is_except { "Except" } else { "Intersect" };
                plain(&format!("{name}{}", if *keeps_duplicates { " All" } else { "" }))
            }
            Node::Recursive { .. } => plain("RecursiveUnion"),
            Node::Lock { .. } => plain("LockRows"),
            Node::Modify { modify, .. } => {
                plain(&format!("{} on {}", verb(&modify.action), quote_identifier(&modify.table.name)))
            }
            Node::Mutate { mutation, .. } => {
                let verb = mutation
                    .steps
                    .first()
                    .filter(|_| mutation.choice.is_none())
                    .map_or("Merge", |step| verb(&step.action));
                plain(&format!("{verb} on {}", quote_identifier(mutation.relation.name())))
            }
        }
    }

    fn scan(&self, scan: &Scan) -> (String, Details) {
        let index = scan.index();
        let mut title = match index.is_primary && scan.is_whole() && !scan.keeps_order || index.name.is_empty() {
            true => "TableScan".to_owned(),
            false if let Some(inverted) = scan.narrowing.as_ref().and_then(|own| scan.table.index(own.index)) => {
                format!("InvertedScan using {}", quote_identifier(&inverted.name))
            }
            false if scan.is_reverse => format!("IndexScan Backward using {}", quote_identifier(&index.name)),
            false => format!("IndexScan using {}", quote_identifier(&index.name)),
        };
        title += &format!(" on {}", quote_identifier(&scan.table.name));
        if scan.alias != scan.table.name {
            title += &format!(" {}", quote_identifier(&scan.alias));
        }
        let mut details = vec![("Index Cond", scan.conditions.iter().map(|term| self.scalar(term)).join(" AND "))];
        if !index.is_primary {
            details.push(("Reads", if scan.is_covering() { "index only" } else { "index and table" }.to_owned()));
        }
        details.extend(scan.lock.map(|(mode, _)| ("Lock", format!("{mode:?}"))));
        (title, details)
    }

    fn join(&self, name: &str, join: &Join) -> (String, Details) {
        let keys = join.keys.iter().map(|(left, right)| format!("({} = {})", self.scalar(left), self.scalar(right)));
        let details = vec![("Join Cond", { keys }.join(" AND ")), ("Join Filter", self.list(join.residual.as_slice()))];
        (format!("{name}{}", kind_suffix(join.kind)), details)
    }

    fn sort_key(&self, key: &SortKey) -> String {
        let direction = if key.order.descending { " DESC" } else { "" };
        let nulls = match (key.order.descending, key.order.nulls_first) {
            (false, true) => " NULLS FIRST",
            (true, false) => " NULLS LAST",
            _ => "",
        };
        format!("{}{direction}{nulls}", self.name(key.column))
    }

    fn name(&self, id: ColumnId) -> String {
        let info = &self.planned.definitions.columns[id];
        match (&info.relation, self.computed.get(&id)) {
            (Some(relation), _) if self.is_qualified => {
                format!("{}.{}", quote_identifier(relation), quote_identifier(&info.name))
            }
            (None, Some(text)) => text.clone(),
            _ if info.name.is_empty() => "?column?".to_owned(),
            _ => quote_identifier(&info.name).into_owned(),
        }
    }

    fn names(&self, ids: &[ColumnId]) -> String {
        ids.iter().map(|&id| self.name(id)).join(", ")
    }

    fn list(&self, scalars: &[Scalar]) -> String {
        scalars.iter().map(|scalar| self.scalar(scalar)).join(", ")
    }

    fn scalar(&self, scalar: &Scalar) -> String {
        let args = &scalar.args[..];
        let infix =
            |operator: &str| format!("({})", args.iter().map(|arg| self.scalar(arg)).join(&format!(" {operator} ")));
        let call = |name: &str| format!("{name}({})", self.list(args));
        let postfix = |test: &str| format!("({} {test})", self.list(args));
        match &scalar.op {
            Op::Column(id) | Op::Outer(id) => self.name(*id),
            Op::Constant(constant) | Op::Literal { value: constant, .. } => match (&constant.0, scalar.ty.category()) {
                (value, _) if value.is_null() => "NULL".to_owned(),
                (weft_types::Value::Bool(truth), _) => truth.to_string(),
                (value, Category::Numeric) => value.to_string(),
                (value, _) => quote_literal(&value.to_string()),
            },
            Op::Argument(index) => format!("${}", index + 1),
            Op::Call(function) if function.name.starts_with(char::is_alphabetic) => call(function.name),
            Op::Call(function) if args.len() == 1 => format!("({} {})", function.name, self.list(args)),
            Op::Call(function) => infix(function.name),
            Op::Compare(comparison) => infix(match comparison {
                Comparison::Eq => "=",
                Comparison::NotEq => "<>",
                Comparison::Lt => "<",
                Comparison::LtEq => "<=",
                Comparison::Gt => ">",
                Comparison::GtEq => ">=",
            }),
            Op::NotDistinct => infix("IS NOT DISTINCT FROM"),
            Op::InList => format!("({} IN ({}))", self.scalar(&args[0]), self.list(&args[1..])),
            Op::InArray => infix("= ANY"),
            Op::Quantified { function, is_all } => {
                infix(&format!("{} {}", function.name, if *is_all { "ALL" } else { "ANY" }))
            }
            Op::Array(_) => format!("ARRAY[{}]", self.list(args)),
            Op::Element => {
                format!("{}[{}]", self.scalar(&args[0]), args[1..].iter().map(|at| self.scalar(at)).join("]["))
            }
            Op::Slice => {
                let ranges = args[1..]
                    .iter()
                    .map(|bound| self.scalar(bound))
                    .tuples()
                    .map(|(lower, upper)| format!("[{lower}:{upper}]"));
                format!("{}{}", self.scalar(&args[0]), { ranges }.join(""))
            }
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Not => format!("(NOT {})", self.list(args)),
            Op::IsNull => postfix("IS NULL"),
            Op::Is(truth) => postfix(if *truth { "IS TRUE" } else { "IS FALSE" }),
            Op::Case => {
                let arms = args.chunks(2).map(|arm| match arm {
                    [condition, result] => format!("WHEN {} THEN {}", self.scalar(condition), self.scalar(result)),
                    _ => format!("ELSE {}", self.list(arm)),
                });
                format!("CASE {} END", { arms }.join(" "))
            }
            Op::OrderedSet(set) => call(set.name()),
            Op::WithElement(_) => call("array_set_element"),
            Op::WithSlice(_) => call("array_set_slice"),
            Op::Row(_) => call("ROW"),
            Op::Field(position) => {
                let field = args[0].ty.fields().and_then(|fields| fields.get(*position));
                format!("({}).{}", self.list(args), field.map_or("", |field| &field.name))
            }
            Op::WithField(..) => call("set_field"),
            Op::FieldsNull(are_null) => postfix(if *are_null { "IS NULL" } else { "IS NOT NULL" }),
            Op::Collate(collation) => postfix(&format!("COLLATE {}", quote_identifier(collation.name()))),
            Op::ThroughText(ty) => format!("({})::{ty}", self.list(args)),
            Op::Key(_) => call("key"),
            Op::Policy => self.scalar(&args[0]),
            Op::Sample => format!("sample({})", self.list(&args[..2])),
            Op::Coalesce => call("COALESCE"),
            Op::Greatest => call("GREATEST"),
            Op::Least => call("LEAST"),
            Op::Share => format!("({} WITH VALUE AS {})", self.scalar(&args[1]), self.scalar(&args[0])),
            Op::Operand => "VALUE".to_owned(),
            Op::Subquery(subquery) => {
                let kind = match subquery.kind {
                    SubqueryKind::Exists => "EXISTS ",
                    SubqueryKind::Any => "ANY ",
                    SubqueryKind::Array(_) => "ARRAY ",
                    SubqueryKind::Value => "",
                };
                call(&format!("{kind}SubPlan {}", subquery.subplan + 1))
            }
        }
    }
}

fn kind_suffix(kind: JoinKind) -> &'static str {
    match kind {
        JoinKind::Inner => "",
        JoinKind::Left => " (left)",
        JoinKind::Full => " (full)",
        JoinKind::Semi => " (semi)",
        JoinKind::Anti => " (anti)",
    }
}

fn verb(action: &Action) -> &'static str {
    match action {
        Action::Insert(_) => "Insert",
        Action::Update(_) => "Update",
        Action::Delete => "Delete",
    }
}
