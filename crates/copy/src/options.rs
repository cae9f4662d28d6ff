use weft_parser::{NodeEnum, OptionList, OptionValue, ast, name_parts};
use weft_types::{Charset, SqlError, SqlResult, sql_error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    From,
    To,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    Absent,
    Present,
    /// Present, and must name the columns.
    Matching,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    pub force_quote: bool,
    pub force_null: bool,
    pub force_not_null: bool,
}

/// What to do with a row that has a field which is no value of its column's type.
#[derive(Clone, Copy, Debug, Default)]
pub struct OnError {
    pub skips: bool,
    pub skipped_max: Option<u64>,
    pub tells_each: bool,
    pub tells_nothing: bool,
}

/// The checked options of one `COPY`.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) format: Format,
    pub(crate) delimiter: u8,
    pub(crate) quote: u8,
    pub(crate) escape: u8,
    pub(crate) null: String,
    /// What stands for a column's default.
    pub(crate) default: Option<String>,
    pub on_error: OnError,
    pub(crate) header: Header,
    pub(crate) charset: Charset,
    pub(crate) columns: Vec<Column>,
}

impl Options {
    /// `columns` are the names of the columns that are copied.
    pub fn new(options: &[ast::Node], direction: Direction, columns: &[String]) -> SqlResult<Options> {
        let given = options.distinct_options()?;
        let format = given.iter().find(|option| option.defname == "format").map_or(Ok(Format::Text), |o| format(o))?;
        let column =
            |name: &String| Column { name: name.clone(), force_quote: false, force_null: false, force_not_null: false };
        let (delimiter, null) = if format == Format::Csv { (b',', "") } else { (b'\t', "\\N") };
        let mut options = Options {
            format,
            delimiter,
            quote: b'"',
            escape: b'"',
            null: null.into(),
            header: Header::Absent,
            charset: Charset::UTF8,
            default: None,
            on_error: OnError::default(),
            columns: columns.iter().map(column).collect(),
        };
        for option in &given {
            options.set(option, direction)?;
        }
        if given.iter().all(|option| option.defname != "escape") {
            options.escape = options.quote;
        }
        options.check().map(|()| options)
    }

    pub fn charset(&self) -> Charset {
        if self.is_binary() { Charset::UTF8 } else { self.charset }
    }

    pub fn is_binary(&self) -> bool {
        self.format == Format::Binary
    }

    fn set(&mut self, option: &ast::DefElem, direction: Direction) -> SqlResult<()> {
        let (name, keyword) = (option.defname.as_str(), option.defname.to_ascii_uppercase());
        if self.is_binary() && matches!(name, "delimiter" | "null" | "default") {
            return Err(sql_error!(SYNTAX_ERROR, "cannot specify {keyword} in BINARY mode"));
        }
        if self.format != Format::Csv
            && matches!(name, "quote" | "escape" | "force_quote" | "force_null" | "force_not_null")
        {
            return Err(sql_error!(FEATURE_NOT_SUPPORTED, "COPY {keyword} requires CSV mode"));
        }
        match (name, direction) {
            ("format", _) => {}
            // Rows need no freezing here, so every load has its effect.
            ("freeze", _) if !option.boolean()? || direction == Direction::From => {}
            ("delimiter", _) => self.delimiter = one_byte(option)?,
            ("quote", _) => self.quote = one_byte(option)?,
            ("escape", _) => self.escape = one_byte(option)?,
            ("null", _) => self.null = option.text()?.into(),
            ("header", _) => self.header = header(option, direction)?,
            ("encoding", _) => {
                let unknown =
                    || invalid("argument to option \"encoding\" must be a valid encoding name").at(option.location);
                self.charset = Charset::named(&option.text()?).ok_or_else(unknown)?;
            }
            ("force_quote", Direction::To) => self.mark(option, |column| column.force_quote = true)?,
            ("force_null", Direction::From) => self.mark(option, |column| column.force_null = true)?,
            ("force_not_null", Direction::From) => self.mark(option, |column| column.force_not_null = true)?,
            ("default", Direction::From) => self.default = Some(option.text()?.into()),
            ("on_error", Direction::From) => self.on_error.skips = choice(option, &["stop", "ignore"])? == "ignore",
            ("log_verbosity", _) => {
                let verbosity = choice(option, &["default", "verbose", "silent"])?;
                (self.on_error.tells_each, self.on_error.tells_nothing) =
                    (verbosity == "verbose", verbosity == "silent");
            }
            ("reject_limit", Direction::From) => {
                let text = option.text()?;
                let limit = text.parse().ok().filter(|&limit| limit > 0);
                self.on_error.skipped_max =
                    Some(limit.ok_or_else(|| invalid(format!("REJECT_LIMIT ({text}) must be greater than zero")))?);
            }
            ("force_quote", Direction::From) => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "COPY {keyword} cannot be used with COPY FROM"));
            }
            ("default", Direction::To) => {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "COPY {keyword} cannot be used with COPY TO"));
            }
            ("freeze" | "force_null" | "force_not_null" | "on_error" | "reject_limit", _) => {
                return Err(sql_error!(INVALID_PARAMETER_VALUE, "COPY {keyword} cannot be used with COPY TO"));
            }
            _ => return Err(sql_error!(SYNTAX_ERROR, "option \"{name}\" not recognized").at(option.location)),
        }
        Ok(())
    }

    /// Applies `mark` to the columns that the option lists.
    fn mark(&mut self, option: &ast::DefElem, mark: fn(&mut Column)) -> SqlResult<()> {
        let keyword = option.defname.to_ascii_uppercase();
        match option.value() {
            Some(NodeEnum::AStar(_)) => self.columns.iter_mut().for_each(mark),
            Some(NodeEnum::List(list)) => {
                for name in name_parts(&list.items) {
                    mark(self.columns.iter_mut().find(|column| column.name == name).ok_or_else(|| {
                        sql_error!(INVALID_COLUMN_REFERENCE, "{keyword} column \"{name}\" not referenced by COPY")
                    })?);
                }
            }
            _ => {
                let name = &option.defname;
                return Err(invalid(format!("argument to option \"{name}\" must be a list of column names")));
            }
        }
        Ok(())
    }

    fn check(&self) -> SqlResult<()> {
        let (is_csv, delimiter) = (self.format == Format::Csv, char::from(self.delimiter));
        let default = self.default.as_deref().unwrap_or_default();
        let is_in_escapes = matches!(delimiter, '\\' | '.' | 'a'..='z' | '0'..='9');
        Err(if self.is_binary() && self.header != Header::Absent {
            sql_error!(FEATURE_NOT_SUPPORTED, "cannot specify HEADER in BINARY mode")
        } else if matches!(delimiter, '\r' | '\n') {
            invalid("COPY delimiter cannot be newline or carriage return")
        } else if self.null.contains(['\r', '\n']) {
            invalid("COPY null representation cannot use newline or carriage return")
        } else if !is_csv && is_in_escapes {
            invalid(format!("COPY delimiter cannot be \"{delimiter}\""))
        } else if is_csv && self.delimiter == self.quote {
            invalid("COPY delimiter and quote must be different")
        } else if self.null.contains(delimiter) {
            invalid("COPY delimiter character must not appear in the NULL specification")
        } else if is_csv && self.null.contains(char::from(self.quote)) {
            invalid("CSV quote character must not appear in the NULL specification")
        } else if self.is_binary() && self.on_error.skips {
            sql_error!(SYNTAX_ERROR, "only ON_ERROR STOP is allowed in BINARY mode")
        } else if self.on_error.skipped_max.is_some() && !self.on_error.skips {
            invalid("COPY REJECT_LIMIT requires ON_ERROR to be set to IGNORE")
        } else if default.contains(['\r', '\n']) {
            invalid("COPY default representation cannot use newline or carriage return")
        } else if default.contains(delimiter) || (is_csv && default.contains(char::from(self.quote))) {
            sql_error!(
                FEATURE_NOT_SUPPORTED,
                "COPY delimiter and quote characters must not appear in the DEFAULT specification"
            )
        } else if self.default.as_ref() == Some(&self.null) {
            sql_error!(FEATURE_NOT_SUPPORTED, "NULL specification and DEFAULT specification cannot be the same")
        } else {
            return Ok(());
        })
    }
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(weft_types::SqlState::INVALID_PARAMETER_VALUE, message)
}

fn format(option: &ast::DefElem) -> SqlResult<Format> {
    match &*option.text()? {
        "text" => Ok(Format::Text),
        "csv" => Ok(Format::Csv),
        "binary" => Ok(Format::Binary),
        other => Err(invalid(format!("COPY format \"{other}\" not recognized")).at(option.location)),
    }
}

fn choice(option: &ast::DefElem, choices: &[&'static str]) -> SqlResult<&'static str> {
    let (text, keyword) = (option.text()?, option.defname.to_ascii_uppercase());
    let chosen = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&text));
    chosen.ok_or_else(|| invalid(format!("COPY {keyword} \"{text}\" not recognized")).at(option.location))
}

fn one_byte(option: &ast::DefElem) -> SqlResult<u8> {
    match option.text()?.as_bytes() {
        &[byte] => Ok(byte),
        _ => Err(sql_error!(FEATURE_NOT_SUPPORTED, "COPY {} must be a single one-byte character", option.defname)),
    }
}

fn header(option: &ast::DefElem, direction: Direction) -> SqlResult<Header> {
    match option.boolean() {
        Ok(is_present) => Ok(if is_present { Header::Present } else { Header::Absent }),
        Err(_) if !option.text()?.eq_ignore_ascii_case("match") => {
            Err(sql_error!(SYNTAX_ERROR, "header requires a Boolean value or \"match\""))
        }
        Err(_) if direction == Direction::From => Ok(Header::Matching),
        Err(_) => Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot use \"match\" with HEADER in COPY TO")),
    }
}
