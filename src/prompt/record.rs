//! A map for templates in which a misspelt field is an error, even inside a list or a filter.

use std::sync::Arc;

use minijinja::value::{Enumerator, Kwargs, Object, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};

#[derive(Debug)]
struct Record(Value);

/// Wraps a map whose fields are fixed.
pub fn record(fields: Value) -> Value {
    Value::from_object(Record(fields))
}

/// Has the filters that compare an attribute read it first. They panic on two misspelt fields.
pub fn guard_comparisons(environment: &mut Environment<'static>) {
    environment.add_filter("unguarded sort", filters::sort);
    environment.add_filter("unguarded unique", filters::unique);
    environment.add_filter("unguarded min", filters::min);
    environment.add_filter("unguarded max", filters::max);
    environment.add_filter("unguarded groupby", filters::groupby);
    for name in ["sort", "unique", "min", "max", "groupby"] {
        environment.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments = arguments.into_values();
            for argument in arguments.iter().skip(1) {
                let named = argument.get_attr("attribute").unwrap_or_default();
                for path in
                    argument.as_str().or(named.as_str()).iter().flat_map(|all| all.split(','))
                {
                    let attribute = Kwargs::from_iter([("attribute", Value::from(path.trim()))]);
                    let read =
                        state.apply_filter("map", &[arguments[0].clone(), attribute.into()])?;
                    state.apply_filter("list", &[read])?;
                }
            }
            state.apply_filter(&format!("unguarded {name}"), &arguments)
        });
    }
}

impl Object for Record {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let missing = || {
            let names: Vec<String> =
                self.0.try_iter().into_iter().flatten().map(|name| name.to_string()).collect();
            let message = format!("`{key}` is none of: {}", names.join(", "));
            Error::new(ErrorKind::UndefinedError, message).into()
        };
        let found = self.0.get_item(key).ok().filter(|value| !value.is_undefined());
        Some(found.unwrap_or_else(missing))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.try_iter().into_iter().flatten().collect())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        self.0.call_method(state, method, arguments)
    }
}
