//! Prints an expression with the casts that PostgreSQL shows: every literal typed, and every conversion of an operand.

use itertools::Itertools;
use weft_catalog::{Column, ColumnState, Object};
use weft_parser::ast::{self, a_const::Val};
use weft_parser::{NodeEnum, name_parts};
use weft_types::{Category, NO_TYPMOD, Type, Typmod, Value, quote_identifier};

use crate::lookup::Viewpoint;

/// A deeper expression is printed as it is stored.
const DEPTH_MAX: usize = 100;

pub(crate) struct Printer<'a> {
    pub(super) view: &'a Viewpoint,
    /// The relation whose expression this is.
    pub(super) owner: &'a str,
    pub(super) columns: &'a [Column],
    /// The type of a domain's `VALUE`.
    value: Option<Type>,
    /// Leaves out the parentheses that precedence makes needless.
    pub(super) is_pretty: bool,
    depth: std::cell::Cell<usize>,
    /// The queries that enclose what is being printed, outermost first.
    pub(super) levels: std::cell::RefCell<Vec<super::scope::Level>>,
}

/// What decides whether a printed expression needs parentheses where it is used.
#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    Simple,
    /// A string or NULL whose type is yet to be settled.
    Literal(Option<String>),
    Operator(String),
    /// `ANY` or `ALL`.
    Quantified,
    Not,
    And,
    Or,
}

#[derive(Clone)]
pub(super) struct Printed {
    pub text: String,
    pub ty: Type,
    pub shape: Shape,
}

pub(super) fn simple(text: String, ty: Type) -> Printed {
    Printed { text, ty, shape: Shape::Simple }
}

pub(super) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl<'a> Printer<'a> {
    pub fn new(view: &'a Viewpoint, is_pretty: bool) -> Printer<'a> {
        Printer { view, owner: "", columns: &[], value: None, is_pretty, depth: 0.into(), levels: Default::default() }
    }

    /// For the expressions of a relation or a domain.
    pub fn of(view: &'a Viewpoint, object: &'a Object, is_pretty: bool) -> Printer<'a> {
        Printer {
            owner: object.name(),
            columns: object.columns(),
            value: view.domain(object.oid()).map(|domain| domain.base),
            ..Printer::new(view, is_pretty)
        }
    }

    /// The conversion of the whole to `target` is not shown. What has a construct that this does not know is
    /// given as it is stored.
    pub fn print(&self, sql: &str, target: Option<Type>) -> String {
        let printed = weft_parser::parse_expression(sql).ok().and_then(|node| self.node(&node));
        // Indenting the lines of a CASE or a subquery would change a string that has several.
        let printed = printed.filter(|printed| {
            !(sql.contains('\n') && (printed.text.contains("\nCASE") || printed.text.contains("( SELECT")))
        });
        printed.map_or_else(|| format!("({sql})"), |printed| self.typed(printed, target.unwrap_or(Type::Text)).text)
    }

    pub fn condition(&self, sql: &str) -> String {
        self.print(sql, Some(Type::Bool))
    }

    pub fn constant(&self, value: &Value, ty: Type, typmod: Typmod, is_labelled: bool) -> String {
        let (text, label) = (value.to_text(&self.view.style), || format!("::{}", self.view.column_type(ty, typmod)));
        let is_unsigned = text.starts_with(|first: char| first.is_ascii_digit());
        match value {
            Value::Bool(truth) => truth.to_string(),
            Value::Int4(_) if is_unsigned => text,
            Value::Numeric(_) if is_unsigned && text.contains('.') && typmod == NO_TYPMOD => text,
            Value::Null => format!("NULL{}", if is_labelled { label() } else { String::new() }),
            _ => string(&text) + &if is_labelled { label() } else { String::new() },
        }
    }

    fn literal(&self, text: Option<&str>, ty: Type, typmod: Typmod) -> Printed {
        let base = ty.base();
        let printed =
            match text.map_or(Ok(Value::Null), |text| Value::parse_as(base, typmod, true, text, &self.view.style)) {
                Ok(value) => self.constant(&value, base, typmod, true),
                Err(_) => format!("{}::{}", string(text.unwrap_or_default()), self.view.column_type(base, typmod)),
            };
        simple(printed, base)
    }

    /// Gives an untyped literal the type, and leaves anything else.
    pub(super) fn typed(&self, printed: Printed, ty: Type) -> Printed {
        match &printed.shape {
            Shape::Literal(text) if ty.category() == Category::Pseudo => Printed {
                shape: Shape::Simple,
                ty: Type::Text,
                text: text.as_deref().map_or("NULL::unknown".into(), string),
            },
            Shape::Literal(text) => self.literal(text.as_deref(), ty, NO_TYPMOD),
            _ => printed,
        }
    }

    pub(super) fn converted(&self, printed: Printed, ty: Type) -> Printed {
        match self.typed(printed, ty) {
            printed if printed.ty == ty || ty.category() == Category::Pseudo => printed,
            printed => self.cast(printed, ty, NO_TYPMOD),
        }
    }

    fn cast(&self, printed: Printed, ty: Type, typmod: Typmod) -> Printed {
        let operand = if self.is_pretty { self.operand(printed) } else { format!("({})", printed.text) };
        simple(format!("{operand}::{}", self.view.column_type(ty, typmod)), ty)
    }

    pub(super) fn operand(&self, printed: Printed) -> String {
        if self.is_pretty && printed.shape != Shape::Simple { format!("({})", printed.text) } else { printed.text }
    }

    pub(super) fn compound(&self, text: String, ty: Type, shape: Shape) -> Printed {
        Printed { text: if self.is_pretty { text } else { format!("({text})") }, ty, shape }
    }

    pub(super) fn test(&self, text: String) -> Printed {
        self.compound(text, Type::Bool, Shape::Operator(String::new()))
    }

    pub(super) fn junction(&self, shape: Shape, terms: Vec<Printed>) -> Printed {
        let mut terms = terms.into_iter().map(|term| match (&shape, self.typed(term, Type::Bool)) {
            (Shape::And | Shape::Not, term @ Printed { shape: Shape::Or, .. })
            | (Shape::Not, term @ Printed { shape: Shape::And, .. }) => self.operand(term),
            (_, term @ Printed { shape: Shape::Quantified, .. }) => self.operand(term),
            (_, term) => term.text,
        });
        let text = match shape {
            Shape::Not => format!("NOT {}", terms.join("")),
            _ => terms.join(if shape == Shape::And { " AND " } else { " OR " }),
        };
        self.compound(text, Type::Bool, shape.clone())
    }

    pub(super) fn child(&self, node: &Option<Box<ast::Node>>) -> Option<Printed> {
        self.node(node.as_ref()?)
    }

    pub(super) fn nodes(&self, nodes: &[ast::Node]) -> Option<Vec<Printed>> {
        nodes.iter().map(|node| self.node(node)).collect()
    }

    /// Converts all to their common type.
    pub(super) fn unified(&self, all: Vec<Printed>) -> Option<(Vec<String>, Type)> {
        let ty = weft_functions::common_type(all.iter().map(|printed| printed.ty)).ok()?;
        Some((all.into_iter().map(|printed| self.converted(printed, ty).text).collect(), ty))
    }

    fn listed(&self, name: &str, args: &[ast::Node]) -> Option<Printed> {
        self.unified(self.nodes(args)?).map(|(args, ty)| simple(format!("{name}({})", args.join(", ")), ty))
    }

    pub(super) fn array(&self, elements: Vec<Printed>, element: Type) -> Option<Printed> {
        let ty = element.array().unwrap_or(element);
        let label = if elements.is_empty() { format!("::{}", self.view.type_name(ty)) } else { String::new() };
        Some(simple(
            format!("ARRAY[{}]{label}", elements.into_iter().map(|own| self.converted(own, element).text).join(", ")),
            ty,
        ))
    }

    pub(super) fn deeper<T>(&self, print: impl FnOnce() -> Option<T>) -> Option<T> {
        let depth = self.depth.replace(self.depth.get() + 1);
        let printed = if depth < DEPTH_MAX { print() } else { None };
        self.depth.set(depth);
        printed
    }

    pub(super) fn node(&self, node: &ast::Node) -> Option<Printed> {
        self.deeper(|| self.construct(node.node.as_ref()?))
    }

    fn construct(&self, node: &NodeEnum) -> Option<Printed> {
        Some(match node {
            NodeEnum::AConst(constant) => self.number_or_string(constant.val.as_ref()),
            NodeEnum::ColumnRef(reference) => self
                .column(&name_parts(&reference.fields))
                .filter(|_| name_parts(&reference.fields).len() == reference.fields.len())?,
            NodeEnum::GroupingFunc(call) => simple(
                format!("GROUPING({})", self.nodes(&call.args)?.iter().map(|key| &key.text).join(", ")),
                Type::Int4,
            ),
            NodeEnum::TypeCast(cast) => self.explicit_cast(cast)?,
            NodeEnum::AExpr(operation) => self.operation(operation)?,
            NodeEnum::FuncCall(call) => self.whole_call(call)?,
            NodeEnum::SubLink(link) => self.sublink(link)?,
            NodeEnum::SqlvalueFunction(function) => self.value_function(function),
            NodeEnum::BoolExpr(junction) => {
                let shape = match junction.boolop() {
                    ast::BoolExprType::AndExpr => Shape::And,
                    ast::BoolExprType::OrExpr => Shape::Or,
                    _ => Shape::Not,
                };
                self.junction(shape, self.nodes(&junction.args)?)
            }
            NodeEnum::NullTest(test) => {
                let not = if test.nulltesttype() == ast::NullTestType::IsNull { "" } else { "NOT " };
                self.test(format!("{} IS {not}NULL", self.operand(self.typed(self.child(&test.arg)?, Type::Text))))
            }
            NodeEnum::BooleanTest(test) => {
                let words = test.booltesttype().as_str_name().replace('_', " ");
                self.test(format!("{} {words}", self.operand(self.typed(self.child(&test.arg)?, Type::Bool))))
            }
            NodeEnum::CoalesceExpr(call) => self.listed("COALESCE", &call.args)?,
            NodeEnum::MinMaxExpr(call) => {
                self.listed(if call.op() == ast::MinMaxOp::IsLeast { "LEAST" } else { "GREATEST" }, &call.args)?
            }
            NodeEnum::AArrayExpr(array) => {
                let elements = self.nodes(&array.elements)?;
                self.array(
                    elements.clone(),
                    weft_functions::common_type(elements.iter().map(|element| element.ty)).ok()?,
                )?
            }
            NodeEnum::RowExpr(row) => simple(
                format!(
                    "ROW({})",
                    self.nodes(&row.args)?.into_iter().map(|own| self.typed(own, Type::Text).text).join(", ")
                ),
                Type::Record,
            ),
            NodeEnum::CollateClause(clause) => {
                let (operand, collation) = (
                    self.typed(self.child(&clause.arg)?, Type::Text),
                    self.view.collation_named(&self.view.scope, &name_parts(&clause.collname)).ok()?,
                );
                let ty = operand.ty;
                self.compound(
                    format!("{} COLLATE {}", self.operand(operand), self.view.collation_name(collation)),
                    ty,
                    Shape::Operator(String::new()),
                )
            }
            NodeEnum::CaseExpr(case) => self.case(case)?,
            NodeEnum::AIndirection(path) => {
                path.indirection.iter().try_fold(self.child(&path.arg)?, |inner, step| self.step(inner, step))?
            }
            _ => return None,
        })
    }

    fn number_or_string(&self, value: Option<&Val>) -> Printed {
        let untyped =
            |text: Option<String>| Printed { text: String::new(), ty: Type::Unknown, shape: Shape::Literal(text) };
        match value {
            None => untyped(None),
            Some(Val::Sval(text)) => untyped(Some(text.sval.clone())),
            Some(Val::Ival(number)) => self.literal(Some(&number.ival.to_string()), Type::Int4, NO_TYPMOD),
            Some(Val::Fval(number)) => {
                let fits = |ty: &Type| Value::parse(*ty, &number.fval, &self.view.style).is_ok();
                self.literal(
                    Some(&number.fval),
                    [Type::Int4, Type::Int8].into_iter().find(fits).unwrap_or(Type::Numeric),
                    NO_TYPMOD,
                )
            }
            Some(Val::Boolval(truth)) => simple(truth.boolval.to_string(), Type::Bool),
            Some(Val::Bsval(bits)) => self.literal(Some(&bits.bsval), Type::Bit, NO_TYPMOD),
        }
    }

    fn column(&self, parts: &[&str]) -> Option<Printed> {
        if !self.levels.borrow().is_empty() {
            return self.query_column(parts);
        }
        let (name, qualifiers) = parts.split_last()?;
        let Some(column) =
            self.columns.iter().find(|column| column.state == ColumnState::Visible && column.name == *name)
        else {
            return self.value.filter(|_| *name == "value").map(|ty| simple("VALUE".into(), ty));
        };
        let qualifier = if let [row @ ("old" | "new")] = qualifiers { format!("{row}.") } else { String::new() };
        Some(simple(qualifier + &quote_identifier(name), column.ty))
    }

    fn explicit_cast(&self, cast: &ast::TypeCast) -> Option<Printed> {
        let (ty, typmod) = self.view.resolve_type(cast.type_name.as_ref()?).ok()?;
        if let (NodeEnum::AArrayExpr(array), Some(element)) = (cast.arg.as_ref()?.node.as_ref()?, ty.element()) {
            let elements = self.nodes(&array.elements)?;
            return self.array(
                elements.clone(),
                if elements.iter().any(|own| own.ty.element().is_some()) { ty } else { element },
            );
        }
        let operand = self.child(&cast.arg)?;
        Some(match &operand.shape {
            Shape::Literal(text) if !ty.is_domain() => self.literal(text.as_deref(), ty, typmod),
            _ if operand.ty == ty && typmod == NO_TYPMOD => operand,
            _ => self.cast(self.typed(operand, ty), ty, typmod),
        })
    }

    fn case(&self, case: &ast::CaseExpr) -> Option<Printed> {
        let arms: Vec<_> = case
            .args
            .iter()
            .map(|arm| if let Some(NodeEnum::CaseWhen(arm)) = &arm.node { Some(arm) } else { None })
            .collect::<Option<_>>()?;
        let otherwise =
            if case.defresult.is_some() { self.child(&case.defresult) } else { Some(self.number_or_string(None)) };
        let (results, ty) = self.unified(
            [otherwise].into_iter().chain(arms.iter().map(|arm| self.child(&arm.result))).collect::<Option<_>>()?,
        )?;
        let subject = if case.arg.is_some() { Some(self.typed(self.child(&case.arg)?, Type::Text)) } else { None };
        let mut text =
            format!("\nCASE{}", subject.as_ref().map_or(String::new(), |subject| format!(" {}", subject.text)));
        for (arm, result) in arms.iter().zip(&results[1..]) {
            let tested = subject
                .as_ref()
                .map_or(Type::Bool, |subject| if subject.ty == Type::Varchar { Type::Text } else { subject.ty });
            text += &format!(
                "\n    WHEN {} THEN {}",
                self.typed(self.child(&arm.expr)?, tested).text,
                result.replace('\n', "\n    ")
            );
        }
        Some(simple(format!("{text}\n    ELSE {}\nEND", results[0].replace('\n', "\n    ")), ty))
    }

    /// A subscript or a field.
    fn step(&self, inner: Printed, step: &ast::Node) -> Option<Printed> {
        let bound = |node: &Option<Box<ast::Node>>| {
            if node.is_some() {
                self.child(node).map(|bound| self.typed(bound, Type::Text).text)
            } else {
                Some(String::new())
            }
        };
        let is_bare = inner.text.ends_with(']') && !inner.text.starts_with("ARRAY") && !inner.text.contains("::");
        let is_name =
            self.columns.iter().any(|column| quote_identifier(&column.name) == inner.text) || inner.text == "VALUE";
        Some(match step.node.as_ref()? {
            NodeEnum::AIndices(indices) => {
                let container = if is_bare || is_name { inner.text } else { format!("({})", inner.text) };
                match indices.is_slice {
                    true => simple(
                        format!("{container}[{}:{}]", bound(&indices.lidx)?, bound(&indices.uidx)?),
                        inner.ty.base(),
                    ),
                    false => simple(format!("{container}[{}]", bound(&indices.uidx)?), inner.ty.base().scalar()),
                }
            }
            NodeEnum::String(name) => {
                let field = inner.ty.fields()?.iter().find(|field| field.name == name.sval)?;
                simple(format!("({}).{}", inner.text, quote_identifier(&field.name)), field.ty)
            }
            _ => return None,
        })
    }
}
