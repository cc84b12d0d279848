/** The checks that a spec must pass to become a plan. The planner and local edits share them. */
import { LIMITS } from '../api/limits.ts';
import { type PxeSpec, pxeSpec } from '../api/pxe.ts';
import type { RawSpec } from '../api/spec.ts';
import { forEachPaced } from '../lib/pace.ts';
import { problemsOf } from '../lib/input/problems.ts';
import { type Plan, PlanError } from './render/plan.ts';
import { renderPlan } from './render/render.ts';
import type { Networks } from './networks.ts';

/** Throws the first problem. */
export function parseSpec(spec: RawSpec): PxeSpec {
  if (Buffer.byteLength(JSON.stringify(spec)) > LIMITS.specBytes) {
    const message = `is larger than the limit of ${LIMITS.specBytes} bytes: make large files assets`;
    throw new PlanError({ path: ['spec'], message });
  }
  const parsed = pxeSpec.safeParse(spec);
  if (parsed.success) return parsed.data;
  const [{ path, message } = { path: [], message: 'is invalid' }] = problemsOf(parsed.error, pxeSpec);
  throw new PlanError({ path: ['spec', ...path], message });
}

export function checkSiteLimit(spec: PxeSpec, machinesElsewhere: number): void {
  const total = spec.machines.length + machinesElsewhere;
  if (total <= LIMITS.machinesPerSite) return;
  const message = `would bring the site to ${total} machines, and the limit is ${LIMITS.machinesPerSite}`;
  throw new PlanError({ path: ['spec', 'machines'], message });
}

/** Renders everything once, so that a fault shows now and not when a machine boots. */
export async function checkRendering(plan: Plan, networks: Pick<Networks, 'likelyFacts'>): Promise<void> {
  const deadline = performance.now() + LIMITS.planMs;
  await forEachPaced(renderPlan(plan, networks.likelyFacts), () => {
    if (performance.now() < deadline) return;
    const message = `the templates of all machines take longer than the limit of ${LIMITS.planMs / 1000} s to render`;
    throw new PlanError({ path: ['spec', 'files'], message });
  });
}
