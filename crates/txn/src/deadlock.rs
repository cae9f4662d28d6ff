//! Finds deadlocks, and lock holders that are gone, by following who waits for whom from gateway to gateway.

use std::collections::BTreeSet;

use weft_replica::protocol::{GatewayRequest, GatewayResponse, TxnId};

use crate::{Gateway, TxnError, TxnResult};

/// A transaction that has been waiting for a while. Others can see whom for, until this is dropped.
pub(crate) struct Wait<'a> {
    gateway: &'a Gateway,
    txn: TxnId,
    was_in_cycle: bool,
}

impl<'a> Wait<'a> {
    pub fn new(gateway: &'a Gateway, txn: TxnId) -> Wait<'a> {
        Wait { gateway, txn, was_in_cycle: false }
    }

    /// Gives the blockers that have ended, or whose node has. Fails if this transaction is the youngest of a cycle.
    pub async fn examine(&mut self, blockers: Vec<TxnId>) -> TxnResult<Vec<TxnId>> {
        let identities = {
            let mut registry = self.gateway.0.registry.lock();
            registry.set_waits_for(self.txn, blockers.clone());
            registry.companions(self.txn)
        };
        let (mut gone, mut is_in_cycle) = (Vec::new(), false);
        for own in identities {
            let (mut pending, mut seen) = (blockers.clone(), BTreeSet::new());
            while let Some(other) = pending.pop() {
                is_in_cycle |= other == own;
                // Each cycle is found by its youngest member alone, so it has one victim.
                let (is_older, may_be_gone) = (other < own, own == self.txn && blockers.contains(&other));
                if !(is_older || may_be_gone) || !seen.insert(other) {
                    continue;
                }
                match self.gateway.probe(other).await {
                    Some(more) if is_older => pending.extend(more),
                    None if may_be_gone => gone.push(other),
                    _ => {}
                }
            }
        }
        // The edges were read at different times, so a cycle counts only when it is seen twice running.
        if std::mem::replace(&mut self.was_in_cycle, is_in_cycle) && is_in_cycle {
            weft_replica::count(&self.gateway.host().counters.deadlocks, 1);
            return Err(TxnError::Deadlock);
        }
        Ok(gone)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.gateway.0.registry.lock().set_waits_for(self.txn, Vec::new());
    }
}

impl Gateway {
    /// Whom the transaction waits for; `None` if it is gone. Being wrong about that is safe: it fails validation.
    async fn probe(&self, txn: TxnId) -> Option<Vec<TxnId>> {
        match self.ask(txn.gateway, GatewayRequest::Probe(txn)).await {
            Some(GatewayResponse::WaitsFor(others)) => Some(others),
            Some(_) => None,
            None => self.host().is_running(txn.gateway).then(Vec::new),
        }
    }
}
