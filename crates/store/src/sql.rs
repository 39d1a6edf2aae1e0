//! The little that the store asks of a database.

use crate::StoreError;

/// A parameter, or a column of a row.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

/// PostgreSQL's text cannot hold a NUL.
impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.replace('\0', "\u{fffd}"))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        if text.contains('\0') { text.as_str().into() } else { Self::Text(text) }
    }
}

impl From<Vec<u8>> for Cell {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

fn misshapen() -> StoreError {
    StoreError::Damaged("a column holds the wrong sort of value".to_owned())
}

impl Cell {
    pub(crate) fn integer(&self) -> Result<i64, StoreError> {
        if let Self::Integer(number) = self { Ok(*number) } else { Err(misshapen()) }
    }

    pub(crate) fn text(&self) -> Result<&str, StoreError> {
        if let Self::Text(text) = self { Ok(text) } else { Err(misshapen()) }
    }

    pub(crate) fn bytes(&self) -> Result<&[u8], StoreError> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(misshapen()) }
    }
}

/// SQL that both databases take, with `?1`, `?2` and so on for its parameters.
pub(crate) struct Statement(pub(crate) &'static str, pub(crate) Vec<Cell>);

macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::sql::Statement($text, vec![$($parameter.into()),*])
    };
}
pub(crate) use sql;

pub(crate) type Rows<'a> = &'a mut dyn FnMut(Vec<Cell>) -> Result<(), StoreError>;

pub(crate) trait Connection: Send {
    /// Begins a transaction in which all reads see one moment.
    fn begin_reading(&mut self) -> Result<(), StoreError>;

    /// Begins one that writes. `false` says that the last commit, whose answer was lost, has happened
    /// after all, and that nothing was begun.
    fn begin_writing(&mut self) -> Result<bool, StoreError>;

    fn commit(&mut self) -> Result<(), StoreError>;

    fn roll_back(&mut self);

    fn query(&mut self, statement: &Statement, each: Rows<'_>) -> Result<(), StoreError>;

    fn execute(&mut self, statements: &[Statement]) -> Result<(), StoreError>;

    /// How many migrations it has had.
    fn format(&mut self) -> Result<u32, StoreError>;

    /// Runs `script`, whose types are `INTEGER`, `TEXT` and `BLOB`, and notes that it has `format` then.
    fn migrate(&mut self, script: &str, format: u32) -> Result<(), StoreError>;
}

impl dyn Connection + '_ {
    pub(crate) fn reading<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let result = self.begin_reading().and_then(|()| work(self));
        self.roll_back();
        result
    }

    /// After [`StoreError::Away`], the next call has to be for the same `work`, which is then done once in all.
    pub(crate) fn writing(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let result = self
            .begin_writing()
            .and_then(|begun| if begun { work(self).and_then(|()| self.commit()) } else { Ok(()) });
        result.inspect_err(|_| self.roll_back())
    }

    pub(crate) fn collect<T>(
        &mut self,
        statement: &Statement,
        mut each: impl FnMut(&[Cell]) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        let mut all = Vec::new();
        self.query(statement, &mut |row| each(&row).map(|one| all.push(one)))?;
        Ok(all)
    }
}
