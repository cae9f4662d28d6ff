//! Creates and alters domains.

use weft_catalog::{Check, Constraint, DefinedType, DefinedTypeKind, Domain};
use weft_exec::ExpressionKind;
use weft_parser::ast::{self, ConstrType, ObjectType};
use weft_parser::{NodeEnum, parse_expression};
use weft_table::TableScan;
use weft_txn::Recall;
use weft_types::{NO_TYPMOD, Oid, SqlResult, Type, sql_error};

use crate::ddl::{Ddl, fail, inner, nodes, required};
use crate::drop::cascades;
use crate::names::{first_free, join_name};

fn domain_of(ty: &mut DefinedType) -> SqlResult<&mut Domain> {
    let error = sql_error!(WRONG_OBJECT_TYPE, "{} is not a domain", ty.name);
    ty.domain_mut().ok_or(error)
}

fn check_is_new(ty: &DefinedType, name: &str) -> SqlResult<()> {
    if ty.domain().is_some_and(|domain| domain.constraints().any(|constraint| constraint.name == name)) {
        fail!(DUPLICATE_OBJECT, "constraint \"{name}\" for domain \"{}\" already exists", ty.name);
    }
    Ok(())
}

impl Ddl<'_> {
    /// Whether it is a domain that may refuse a value.
    pub fn is_constrained(&self, ty: Type) -> bool {
        let mut domains =
            std::iter::successors(self.catalog().domain(ty.oid()), |domain| self.catalog().domain(domain.base.oid()));
        domains.any(|domain| domain.constraints().next().is_some())
    }

    pub async fn create_domain(&mut self, create: &ast::CreateDomainStmt) -> SqlResult<()> {
        let (base, typmod) = self.resolve_type(required(&create.type_name)?)?;
        if !base.is_storable() {
            fail!(DATATYPE_MISMATCH, "\"{base}\" is not a valid base type for a domain");
        }
        self.require_type(base)?;
        let named = self.resolve_collation(create.coll_clause.as_ref().map_or(&[], |clause| &clause.collname), base)?;
        let (collation, default) =
            self.catalog().domain(base.oid()).map(|base| (base.collation, base.default.clone())).unwrap_or_default();
        let domain =
            Domain { base, typmod, collation: named.unwrap_or(collation), default, not_null: None, checks: Vec::new() };
        let mut ty = self.new_type(&create.domainname, DefinedTypeKind::Domain(Box::new(domain))).await?;
        let count = |kind| nodes!(create.constraints, Constraint).filter(|clause| clause.contype() == kind).count();
        if count(ConstrType::ConstrDefault) > 1 {
            fail!(SYNTAX_ERROR, "multiple default expressions");
        } else if count(ConstrType::ConstrNull) > 0 && count(ConstrType::ConstrNotnull) > 0 {
            fail!(SYNTAX_ERROR, "conflicting NULL/NOT NULL constraints");
        } else if count(ConstrType::ConstrNotnull) > 1 {
            fail!(INVALID_OBJECT_DEFINITION, "redundant NOT NULL constraint definition");
        }
        for clause in nodes!(create.constraints, Constraint) {
            self.add_domain_clause(&mut ty, clause).await?;
        }
        self.editor.put(ty);
        Ok(())
    }

    fn set_domain_default(&self, domain: &mut Domain, node: Option<&ast::Node>) -> SqlResult<()> {
        let node = node.filter(|node| !matches!(&node.node, Some(NodeEnum::AConst(constant)) if constant.isnull));
        let target = Some((domain.base, domain.typmod));
        domain.default =
            node.map(|node| self.stored_expression(node, ExpressionKind::Default, None, target)).transpose()?;
        Ok(())
    }

    /// Gives the OID of the constraint, if the clause adds one.
    async fn add_domain_clause(&self, ty: &mut DefinedType, clause: &ast::Constraint) -> SqlResult<Option<Oid>> {
        let label = if clause.contype() == ConstrType::ConstrCheck { "check" } else { "not_null" };
        let name = match clause.conname.as_str() {
            "" => join_name(
                &ty.name,
                &[],
                &first_free(label, |label| check_is_new(ty, &join_name(&ty.name, &[], label)).is_err()),
            ),
            given => check_is_new(ty, given).map(|()| given.into())?,
        };
        let constraint =
            Constraint { is_valid: !clause.skip_validation, ..Constraint::new(self.new_id().await?, name) };
        let (oid, domain) = (constraint.oid, domain_of(ty)?);
        match clause.contype() {
            _ if clause.is_no_inherit => {
                fail!(INVALID_OBJECT_DEFINITION, "constraints for domains cannot be marked NO INHERIT")
            }
            ConstrType::ConstrNotnull if domain.not_null.is_none() => domain.not_null = Some(constraint),
            ConstrType::ConstrNull | ConstrType::ConstrNotnull => return Ok(None),
            ConstrType::ConstrDefault => {
                return self.set_domain_default(domain, clause.raw_expr.as_deref()).map(|()| None);
            }
            ConstrType::ConstrCheck => {
                let expression = self.stored_expression(
                    required(&clause.raw_expr)?,
                    ExpressionKind::Domain(domain.base, domain.typmod),
                    None,
                    None,
                )?;
                let position = domain.checks.partition_point(|other| other.constraint.name < constraint.name);
                domain.checks.insert(position, Check { constraint, expression, slots: Vec::new() });
            }
            ConstrType::ConstrPrimary
            | ConstrType::ConstrUnique
            | ConstrType::ConstrForeign
            | ConstrType::ConstrExclusion => {
                fail!(SYNTAX_ERROR, "key constraints not possible for domains")
            }
            ConstrType::ConstrAttrEnforced | ConstrType::ConstrAttrNotEnforced => {
                fail!(INVALID_OBJECT_DEFINITION, "specifying constraint enforceability not supported for domains")
            }
            _ => fail!(
                FEATURE_NOT_SUPPORTED,
                "specifying GENERATED or constraint deferrability not supported for domains"
            ),
        }
        Ok(Some(oid))
    }

    pub fn domain_constraint(&self, domain: Oid, name: &str) -> SqlResult<Oid> {
        let object = self.object(domain)?;
        let missing =
            || sql_error!(UNDEFINED_OBJECT, "constraint \"{name}\" of domain \"{}\" does not exist", object.name());
        object.constraints().into_iter().find(|own| own.name == name).map(|own| own.oid).ok_or_else(missing)
    }

    pub async fn alter_domain(&mut self, alter: &ast::AlterDomainStmt) -> SqlResult<()> {
        let named = self.type_named(&alter.type_name)?;
        let Some(mut ty) = self.take_type(named).await? else { fail!(WRONG_OBJECT_TYPE, "{named} is not a domain") };
        let (oid, domain) = (ty.oid, domain_of(&mut ty)?);
        let unchecked = match (alter.subtype.as_str(), inner(&alter.def)) {
            ("T", _) => self.set_domain_default(domain, alter.def.as_deref()).map(|()| None)?,
            ("N", _) => domain.not_null.take().and(None),
            ("O", _) => {
                self.add_domain_clause(
                    &mut ty,
                    &ast::Constraint { contype: ConstrType::ConstrNotnull.into(), ..Default::default() },
                )
                .await?
            }
            ("C", Some(NodeEnum::Constraint(clause))) => {
                self.add_domain_clause(&mut ty, clause).await?.filter(|_| !clause.skip_validation)
            }
            ("X", _) => {
                let constraint = self.if_exists(self.domain_constraint(oid, &alter.name), alter.missing_ok)?;
                return self.drop_objects(constraint.map(Into::into).as_slice(), cascades(alter.behavior())).await;
            }
            _ => Some(self.domain_constraint(oid, &alter.name)?),
        };
        self.editor.put(ty);
        match unchecked {
            Some(constraint) => self.validate_domain_constraint(named, constraint).await,
            None => Ok(()),
        }
    }

    async fn validate_domain_constraint(&mut self, ty: Type, constraint: Oid) -> SqlResult<()> {
        let domain = (*required(&self.catalog().domain(ty.oid()))?).clone();
        let check = domain.checks.iter().find(|check| check.constraint.oid == constraint);
        let bind = |check: &Check| {
            self.bind(
                &parse_expression(&check.expression.text)?,
                ExpressionKind::Domain(domain.base, domain.typmod),
                None,
                (Type::Bool, NO_TYPMOD),
            )
        };
        let condition = check.map(bind).transpose()?;
        for (table, slot) in self.columns_holding(ty.oid()) {
            let (column, name) = (&table.columns[slot], &table.name);
            let mut bases = std::iter::successors(Some(column.ty), |own| Some(self.catalog().domain(own.oid())?.base));
            if !bases.any(|base| base == ty) {
                fail!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot alter type \"{ty}\" because column \"{name}.{}\" uses it",
                    column.name
                );
            }
        }
        for (table, slot) in self.columns_holding(ty.oid()) {
            let (column, name) = (&table.columns[slot], &table.name);
            self.lock(table.oid, Recall::Writers).await?;
            let mut scan = TableScan::whole(&self.statement.step(), &table);
            while let Some(rows) = scan.next().await? {
                for value in rows.iter().map(|row| &row[slot..=slot]) {
                    match &condition {
                        None if value[0].is_null() => fail!(
                            NOT_NULL_VIOLATION,
                            "column \"{}\" of table \"{name}\" contains null values",
                            column.name
                        ),
                        Some(condition)
                            if condition.evaluate(value, self.statement, self.functions).await?.as_bool()
                                == Some(false) =>
                        {
                            fail!(
                                CHECK_VIOLATION,
                                "column \"{}\" of table \"{name}\" contains values that violate the new constraint",
                                column.name
                            )
                        }
                        _ => {}
                    }
                }
            }
        }
        self.edit_constraint(constraint, |own| own.is_valid = true)
    }

    pub async fn rename_domain_constraint(&mut self, domain: &ast::Node, old: &str, new: &str) -> SqlResult<()> {
        let oid = self.locate_type(ObjectType::ObjectDomain, domain)?;
        self.take(oid, Recall::Everyone).await?;
        let (constraint, mut ty) =
            (self.domain_constraint(oid, old)?, DefinedType::clone(required(&self.catalog().user_type(oid))?));
        check_is_new(&ty, new)?;
        let domain = domain_of(&mut ty)?;
        domain.constraints_mut().filter(|own| own.oid == constraint).for_each(|own| own.name = new.into());
        domain.checks.sort_by(|a, b| a.constraint.name.cmp(&b.constraint.name));
        self.editor.put(ty);
        Ok(())
    }
}
