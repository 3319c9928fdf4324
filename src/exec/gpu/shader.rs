//! Assembles a WGSL shader from its buffers, its parameters and a body.

use wgpu::Buffer;

pub(super) const WORKGROUP: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    Atomic,
}

/// Each method returns the WGSL that stands for its argument.
pub(super) struct Shader {
    bindings: Vec<(Buffer, Access)>,
    pub parameters: Vec<u32>,
    /// Functions that the body calls.
    functions: String,
}

impl Default for Shader {
    fn default() -> Shader {
        // The library hides every float behind two zeros that the compiler cannot see.
        Shader { bindings: Vec::new(), parameters: vec![0, 0], functions: String::new() }
    }
}

impl Shader {
    pub fn reads(&mut self, buffer: &Buffer) -> String {
        self.bind(buffer, Access::Read)
    }

    pub fn writes(&mut self, buffer: &Buffer) -> String {
        self.bind(buffer, Access::Write)
    }

    /// One word that invocations raise with `atomicMax`, which gives the same result in any order.
    pub fn raises(&mut self, buffer: &Buffer) -> String {
        format!("&{}[0]", self.bind(buffer, Access::Atomic))
    }

    pub fn word(&mut self, word: u32) -> String {
        self.parameters.push(word);
        format!("parameters[{}]", self.parameters.len() - 1)
    }

    /// Bindings hold fewer than 2^30 words, so whatever addresses them fits.
    pub fn size(&mut self, size: usize) -> String {
        self.word(size as u32)
    }

    pub fn define(&mut self, function: &str) {
        self.functions += function;
        self.functions.push('\n');
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.bindings.iter().map(|(buffer, _)| buffer)
    }

    pub fn source(&mut self, count: usize, body: &str) -> String {
        let count = self.size(count);
        let mut declarations = String::new();
        let mut uses = String::new();
        for (number, (_, access)) in (1..).zip(&self.bindings) {
            let mode = if *access == Access::Read { "read" } else { "read_write" };
            let element = if *access == Access::Atomic { "atomic<u32>" } else { "u32" };
            declarations += &format!(
                "@group(0) @binding({number}) var<storage, {mode}> buffer{number}: array<{element}>;\n"
            );
            // A buffer that the shader never mentions would be left out of its layout.
            uses += &format!("_ = arrayLength(&buffer{number});\n");
        }
        format!(
            "@group(0) @binding(0) var<storage, read> parameters: array<u32>;
            {declarations}{library}{functions}
            @compute @workgroup_size({WORKGROUP})
            fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {{
                {uses}let i = id.y * grid.x * {WORKGROUP}u + id.x;
                if i >= {count} {{ return; }}
                {body}
            }}",
            library = include_str!("library.wgsl"),
            functions = self.functions,
        )
    }

    fn bind(&mut self, buffer: &Buffer, access: Access) -> String {
        let known = self.bindings.iter().position(|(bound, _)| bound == buffer);
        let position = known.unwrap_or(self.bindings.len());
        if known.is_none() {
            self.bindings.push((buffer.clone(), access));
        }
        // Binding 0 holds the parameters.
        format!("buffer{}", position + 1)
    }
}
