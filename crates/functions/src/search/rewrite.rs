//! `ts_rewrite`, which replaces a part of a query. AND and OR are taken as sets of their operands.

use itertools::Itertools;
use weft_types::search::{Connective, Partial, Query};
use weft_types::{SqlResult, Value};

use super::Tree;
use crate::declare::TsQuery;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["ts_rewrite"] (query: Tree, target: Tree, substitute: Tree) -> TsQuery<Value> = {
            let rewritten = match (&query.0, &target.0) {
                (Some(query), Some(target)) => {
                    let substitute = substitute.0.as_ref().map(|query| Node::new(query, false));
                    Node::new(query, true).replace(&Node::new(target, true), &substitute).map(Node::build).transpose()?
                }
                _ => Some(Partial::from(query.0.clone())),
            };
            TsQuery(rewritten.unwrap_or_default().into_value())
        };
    }
}

#[derive(Clone)]
struct Node<'a> {
    /// Only what it is counts, not its own operands.
    head: &'a Query,
    /// From right to left.
    operands: Vec<Node<'a>>,
}

fn set_connective(query: &Query) -> Option<Connective> {
    if let Query::Join(own @ (Connective::And | Connective::Or), _) = query { Some(*own) } else { None }
}

impl<'a> Node<'a> {
    /// With `is_canonical`, a chain of one connective becomes one node with its operands in order.
    fn new(head: &'a Query, is_canonical: bool) -> Node<'a> {
        let (chain, mut operands) = (set_connective(head).filter(|_| is_canonical), Vec::new());
        let mut waiting = Vec::from_iter(head.operands());
        while let Some(operand) = waiting.pop() {
            match chain {
                Some(_) if set_connective(operand) == chain => waiting.extend(operand.operands()),
                _ => operands.push(Node::new(operand, is_canonical)),
            }
        }
        if chain.is_some() {
            operands.sort_by_cached_key(Node::key);
        }
        Node { head, operands }
    }

    fn sorted(self) -> Node<'a> {
        let mut operands = self.operands.into_iter().map(Node::sorted).collect_vec();
        if set_connective(self.head).is_some() {
            operands.sort_by_cached_key(Node::key);
        }
        Node { head: self.head, operands }
    }

    fn key(&self) -> Vec<u8> {
        let count = (!(self.operands.len() as u32)).to_be_bytes();
        self.head.rank().into_iter().chain(count).chain(self.operands.iter().flat_map(Node::key)).collect()
    }

    /// `None` if nothing is left.
    fn replace(self, target: &Node, substitute: &Option<Node<'a>>) -> Option<Node<'a>> {
        if self.key() == target.key() {
            return substitute.clone();
        }
        let (Node { head, operands }, mut wanted) = (self, target.operands.iter().map(Node::key).collect_vec());
        let is_alike = set_connective(head).is_some() && set_connective(head) == set_connective(target.head);
        let mut take =
            |own: &Node| wanted.iter().position(|key| *key == own.key()).map(|at| wanted.remove(at)).is_some();
        let taken = operands.iter().map(|own| is_alike && take(own)).collect_vec();
        let has_target = is_alike && wanted.is_empty();
        let kept = operands.into_iter().zip(taken).filter(|own| !(has_target && own.1));
        let mut operands = kept.filter_map(|own| own.0.replace(target, substitute)).collect_vec();
        if has_target {
            operands.extend(substitute.clone().map(Node::sorted));
            operands.sort_by_cached_key(Node::key);
        }
        match (head, operands.len()) {
            (Query::Not(_), 0) | (Query::Join(..), 0 | 1) => operands.pop(),
            _ => Some(Node { head, operands }),
        }
    }

    fn build(self) -> SqlResult<Partial> {
        let mut operands = self.operands.into_iter().map(Node::build).collect::<SqlResult<Vec<_>>>()?;
        match self.head {
            Query::Term(term) => Ok(Partial::term(term.clone())),
            Query::Not(_) => operands.remove(0).negated(),
            Query::Join(connective, _) => {
                // The order in which PostgreSQL pairs them up again.
                let mut query = operands.remove(0);
                while !operands.is_empty() {
                    query = operands.swap_remove(0).join(*connective, query)?;
                }
                Ok(query)
            }
        }
    }
}
