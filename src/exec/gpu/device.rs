//! All that touches wgpu: buffers of words, and shaders run over a range.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use pollster::block_on;
use wgpu::{Buffer, BufferUsages};

use super::shader::{Shader, WORKGROUP};
use crate::error::{Error, Result, ensure, fault};

/// Tells a device from the lost one that it replaces, whose buffers it cannot use.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct DeviceId(u64);

pub(super) struct Device {
    pub id: DeviceId,
    pub name: String,
    pub most_bindings: usize,
    device: wgpu::Device,
    queue: wgpu::Queue,
    lost: Arc<AtomicBool>,
    most_bytes: u64,
    most_workgroups: usize,
    /// By their source. Sizes are parameters, so one pipeline serves many shapes.
    pipelines: Mutex<HashMap<String, wgpu::ComputePipeline>>,
}

impl Device {
    const MOST_PIPELINES: usize = 512;

    pub fn open() -> Result<Device> {
        let unavailable = |cause: &dyn std::fmt::Display| {
            let help = "install a Vulkan driver (Debian's mesa-vulkan-drivers has one in software), or use the back end `cpu`";
            fault!(Unsupported, "no GPU can be used: {cause}").with_help(help)
        };
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let wishes = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = block_on(instance.request_adapter(&wishes)).map_err(|cause| unavailable(&cause))?;
        let limits = adapter.limits();
        let request = wgpu::DeviceDescriptor { required_limits: limits.clone(), ..Default::default() };
        let (device, queue) =
            block_on(adapter.request_device(&request)).map_err(|cause| unavailable(&cause))?;

        let lost = Arc::new(AtomicBool::new(false));
        let flag = lost.clone();
        device.set_device_lost_callback(move |_, _| flag.store(true, Ordering::Relaxed));
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Ok(Device {
            id: DeviceId(OPENED.fetch_add(1, Ordering::Relaxed)),
            lost,
            name: adapter.get_info().name,
            most_bindings: limits.max_storage_buffers_per_shader_stage as usize,
            device,
            queue,
            // Shaders address words with 32 bits, and count bytes with them too.
            most_bytes: limits
                .max_storage_buffer_binding_size
                .min(limits.max_buffer_size)
                .min(u32::MAX.into()),
            most_workgroups: limits.max_compute_workgroups_per_dimension as usize,
            pipelines: Mutex::default(),
        })
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    /// Turns what wgpu would otherwise panic on into an error.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<wgpu::Error> =
            scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        match errors.first() {
            // A lost device reports no errors, and computes nothing.
            _ if self.is_lost() => {
                Err(fault!(Unsupported, "{} was lost during the run", self.name).with_help("run again"))
            }
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(fault!(Limit, "the memory of {} is full", self.name))
            }
            Some(error) => Err(self.failed(error)),
            None => result,
        }
    }

    pub fn can_bind(&self, words: usize) -> bool {
        buffer_size(words) <= self.most_bytes
    }

    pub fn zeroed(&self, words: usize) -> Result<Buffer> {
        let size = buffer_size(words);
        let most = self.most_bytes;
        ensure!(
            self.can_bind(words),
            Limit,
            "a tensor takes {size} bytes on the GPU, and {} binds at most {most}",
            self.name
        );
        Ok(self.buffer(size, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST))
    }

    pub fn write(&self, buffer: &Buffer, bytes: &[u8]) {
        self.queue.write_buffer(buffer, 0, bytes);
    }

    pub fn read(&self, buffer: &Buffer, words: usize) -> Result<Vec<u32>> {
        let staging = self.buffer(buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        self.copy(buffer, &staging);
        let (sender, receiver) = std::sync::mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
        self.finish()?;
        let mapping = receiver.recv().map_err(|cause| self.failed(&cause))?;
        mapping.map_err(|cause| self.failed(&cause))?;
        let mapped = staging.get_mapped_range(..).map_err(|cause| self.failed(&cause))?;
        Ok(bytemuck::pod_collect_to_vec(&mapped[..4 * words]))
    }

    /// Whether a shader has raised this one-word buffer above 0.
    pub fn is_raised(&self, flag: &Buffer) -> Result<bool> {
        Ok(self.read(flag, 1)? != [0])
    }

    pub fn copy(&self, from: &Buffer, to: &Buffer) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(from, 0, to, 0, from.size());
        self.queue.submit([encoder.finish()]);
    }

    /// Runs `body` once for each `i` below `count`.
    pub fn dispatch(&self, mut shader: Shader, count: usize, body: &str) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let pipeline = self.pipeline(shader.source(count, body));
        let parameters = self.zeroed(shader.parameters.len())?;
        self.write(&parameters, bytemuck::cast_slice(&shader.parameters));
        let buffers = std::iter::once(&parameters).chain(shader.buffers());
        let entries: Vec<_> = (0..)
            .zip(buffers)
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
            .collect();
        let layout = pipeline.get_bind_group_layout(0);
        let bindings = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });

        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        let workgroups = count.div_ceil(WORKGROUP);
        let rows = workgroups.div_ceil(self.most_workgroups);
        pass.dispatch_workgroups(workgroups.div_ceil(rows) as u32, rows as u32, 1);
        drop(pass);
        self.queue.submit([encoder.finish()]);
        Ok(())
    }

    /// Waits for everything that has been asked of the device.
    pub fn finish(&self) -> Result<()> {
        self.queue.submit([]);
        self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(|cause| self.failed(&cause))
    }

    fn pipeline(&self, source: String) -> wgpu::ComputePipeline {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if pipelines.len() >= Self::MOST_PIPELINES {
            pipelines.clear();
        }
        let compile = |source: &String| {
            let module = self.device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(source.into()),
            });
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &module,
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            })
        };
        pipelines.entry(source).or_insert_with_key(compile).clone()
    }

    fn buffer(&self, size: u64, usage: BufferUsages) -> Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    fn failed(&self, cause: &dyn std::fmt::Display) -> Error {
        fault!(Unsupported, "{} cannot run this step: {cause}", self.name).with_help("use the back end `cpu`")
    }
}

/// wgpu binds no empty buffer.
fn buffer_size(words: usize) -> u64 {
    (words.max(1) as u64).saturating_mul(4)
}

#[cfg(test)]
impl Device {
    pub fn binding_at_most(self, words: u64) -> Device {
        Device { most_bytes: 4 * words, ..self }
    }

    pub fn lose(&self) {
        self.device.destroy();
        _ = self.finish();
    }
}
