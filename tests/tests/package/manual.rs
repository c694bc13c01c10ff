//! The pages of the manual whose recipes the tests run.

pub const DEPLOYING: Page = Page(include_str!("../../../docs/deploying.md"));
pub const SLURM: Page = Page(include_str!("../../../docs/slurm.md"));

pub struct Page(&'static str);

impl Page {
    /// The first code block in this language that holds `text`.
    #[track_caller]
    pub fn block(&self, language: &str, text: &str) -> String {
        let opening = format!("```{language}\n");
        let starts = self.0.split(&opening).skip(1);
        let mut blocks = starts.filter_map(|start| start.split("```").next());
        let block = blocks.find(|block| block.contains(text));
        block.expect("the block in the manual").into()
    }
}

/// The first word after `key` in a block of YAML, which is a value or the first item of a list.
#[track_caller]
pub fn value_of<'a>(yaml: &'a str, key: &str) -> &'a str {
    let (_, rest) = yaml.split_once(&format!("{key}: ")).expect("the key");
    let mut words = rest.split([' ', ',', '\n', '[', ']']);
    words.find(|word| !word.is_empty()).expect("a value")
}
