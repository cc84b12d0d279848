import { expect, test } from 'vitest';
import { restartingOnFailure } from '../../../agent/site/installer/slots.ts';

const ADDED = 'panic=10 rd.shell=0 rd.emergency=reboot rd.timeout=300';
const grub = (text: string) => restartingOnFailure('/boot/grub/grub.cfg', text);

test('each kernel restarts after a panic, and so does a GRUB whose entry fails', () => {
  const lines = grub('menuentry a {\n\tlinux /vmlinuz ro --- quiet\n}\n').split('\n');
  expect(lines[0]).toBe('menuentry restart { reboot }');
  expect(lines).toContain(`\tlinux /vmlinuz ro ${ADDED} --- quiet`);
  expect(lines).toContain('set fallback=0');
  expect(restartingOnFailure('/loader/entries/a.conf', 'linux /vmlinuz\noptions ro\n')).toBe(
    `linux /vmlinuz\noptions ro ${ADDED}\n`,
  );
  expect(restartingOnFailure('/etc/fstab', 'linux /x\n')).toBe('linux /x\n');
});

test('an entry that loads its initrd only after a failed boot is changed to always load it', () => {
  const entry =
    'menuentry a {\n\tif [ "${initrdfail}" = 1 ]; then\n\t  linux /vmlinuz\n\t  initrd /initrd\n\tfi\n}\n';
  expect(grub(entry)).toContain('\tif true; then\n');
});
