//! The one adapter through which DataFusion evaluates our expressions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use weft_binder::{ColumnId, Scalar};
use weft_types::arrow::check_computed_bytes;

use crate::BATCH_ROWS;
use crate::compare::Form;
use crate::error::wrap;
use crate::evaluate::{Environment, Frame};

/// Opaque to DataFusion, which neither rewrites it nor reasons about it. It equals only itself.
pub(crate) struct Kernel {
    pub scalar: Scalar,
    pub form: Form,
    /// What the columns of its input are.
    pub inputs: Vec<ColumnId>,
    /// Whether a join may copy any one of its values into every row of a batch.
    pub is_repeated: bool,
    pub environment: Arc<Environment>,
}

fn longest_value(array: &ArrayRef) -> usize {
    let text = array.as_string_opt::<i32>().map(|text| text.offsets());
    let offsets = text.or_else(|| array.as_binary_opt::<i32>().map(|bytes| bytes.offsets()));
    offsets.and_then(|offsets| offsets.lengths().max()).unwrap_or(0)
}

impl PhysicalExpr for Kernel {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.form.data_type(self.scalar.ty))
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let columns = self.inputs.iter().copied().zip(batch.columns().iter().cloned()).collect();
        let frame = Frame { columns, rows: batch.num_rows(), environment: &self.environment };
        let values = frame.evaluate(&self.scalar).and_then(|array| self.form.apply(self.scalar.ty, &array));
        let values = values.map_err(wrap)?;
        if self.is_repeated {
            check_computed_bytes(longest_value(&values) * BATCH_ROWS).map_err(wrap)?;
        }
        Ok(ColumnarValue::Array(values))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.scalar.op)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_sql(f)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_sql(f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Kernel) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
