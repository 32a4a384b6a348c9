"""A scripted model's way to a rocket on a launch pad, with two mistakes in it on purpose."""

from rigs.script import Reply, call, calling

PROMPT = "A rocket on a launch pad, with a service tower, at dawn. It lifts off."

_HELPERS = """\
def part(kind, name, material, parent=None, smooth=False, **shape):
    getattr(bpy.ops.mesh, f"primitive_{kind}_add")(**shape)
    made = bpy.context.object
    made.name, made.parent = name, parent
    made.data.materials.append(bpy.data.materials[material])
    if smooth:
        bpy.ops.object.shade_smooth()
        made.data.set_sharp_from_angle(angle=0.6)
    return made

def group(name):
    made = bpy.data.objects.new(name, None)
    bpy.context.scene.collection.objects.link(made)
    return made
"""
MATERIALS = """\
for name, colour, roughness in [
    ("Hull", (0.9, 0.9, 0.88), 0.35), ("Trim", (0.65, 0.04, 0.03), 0.4),
    ("Steel", (0.75, 0.2, 0.04), 0.5), ("Concrete", (0.36, 0.36, 0.37), 0.9),
    ("Grass", (0.1, 0.17, 0.06), 1), ("Dark", (0.02, 0.03, 0.05), 0.25), ("Flame", (1, 0.4, 0), 1),
]:
    material = bpy.data.materials.new(name)
    material.use_nodes = True
    shader = next(n for n in material.node_tree.nodes if n.type == "BSDF_PRINCIPLED")
    shader.inputs["Base Color"].default_value = (*colour, 1)
    shader.inputs["Roughness"].default_value = roughness
shader.inputs["Emission Color"].default_value = (1, 0.35, 0.03, 1)
shader.inputs["Emission Strength"].default_value = 3
"""
PAD = f"""{_HELPERS}
part("plane", "Ground", "Grass", size=2000)
part("cylinder", "Pad", "Concrete", vertices=8, radius=9, depth=1, location=(0, 0, 0.5))
tower = group("Tower")
for x, y in [(-5.5, -1), (-3.5, -1), (-5.5, 1), (-3.5, 1)]:
    part("cube", "Leg", "Steel", tower, size=1, scale=(0.2, 0.2, 16), location=(x, y, 9))
for level in range(1, 9):
    z = 1 + 2 * level
    part("cube", "Deck", "Steel", tower, size=1, scale=(2.3, 2.3, 0.12), location=(-4.5, 0, z))
    for y in (-1, 1):
        part("cube", "Brace", "Steel", tower, size=1, scale=(0.1, 0.1, 2.8),
             location=(-4.5, y, z - 1), rotation=(0, math.pi / 4 * (-1) ** level, 0))
part("cube", "Arm", "Steel", tower, size=1, scale=(2.2, 0.7, 0.25), location=(-2.4, 0, 11))
for y in (-3, 1):
    part("uv_sphere", "Tank", "Hull", smooth=True, radius=1.8, location=(13 + y, y + 7, 1.8))
"""
# The nose is put 0.8 m too high.
ROCKET = f"""{_HELPERS}
rocket = group("Rocket")
part("cylinder", "Body", "Hull", rocket, True, radius=1.2, depth=11, location=(0, 0, 8))
part("cone", "Nose", "Trim", rocket, True, radius1=1.2, depth=3.6, location=(0, 0, 16.1))
part("cylinder", "Band", "Trim", rocket, True, radius=1.22, depth=0.7, location=(0, 0, 8.5))
part("uv_sphere", "Window", "Dark", rocket, True, radius=0.55, location=(0.35, -0.75, 11.6))
part("cone", "Nozzle", "Dark", rocket, True, radius1=0.9, radius2=0.5, depth=1, location=(0, 0, 2))
for angle in (math.pi / 4 + n * math.pi / 2 for n in range(4)):
    fin = part("cube", "Fin", "Trim", rocket, size=1, rotation=(0, 0, angle))
    for v in fin.data.vertices:
        outer, top = v.co.x > 0, v.co.z > 0
        v.co = (2.6 if outer else 1.1, v.co.y * 0.14, [[2.6, 5.8], [1, 3]][outer][top])
flame = part("cone", "Flame", "Flame", rocket, True, radius1=0, radius2=0.8, depth=5)
flame.data.transform(Matrix.Translation((0, 0, -2.5)))
flame.location.z, flame.scale.z = 1.5, 0.05
"""
STAGE = """\
scene = bpy.context.scene
scene.frame_end = 96
scene.render.resolution_x, scene.render.resolution_y = 960, 540
rocket, flame = bpy.data.objects["Rocket"], bpy.data.objects["Flame"]
rocket["floats"] = True
for frame, height, length in [(1, 0, 0.05), (24, 4.2, 0.9), (96, 60, 1.6)]:
    rocket.location.z, flame.scale.z = height, length
    rocket.keyframe_insert("location", frame=frame)
    flame.keyframe_insert("scale", frame=frame)
scene.frame_set(24)
bpy.ops.object.light_add(type="SUN", rotation=(1.1, 0, 0.9))
bpy.context.object.data.energy, bpy.context.object.data.color = 4, (1, 0.85, 0.7)
scene.world = bpy.data.worlds.new("Dawn")
scene.world.use_nodes = True
sky = next(n for n in scene.world.node_tree.nodes if n.type == "BACKGROUND")
sky.inputs["Color"].default_value = (0.25, 0.42, 0.8, 1)
bpy.ops.object.camera_add(location=(14, -46, 7))
scene.camera = bpy.context.object
aim = Vector((0, 0, 10.8)) - scene.camera.location
scene.camera.rotation_euler = aim.to_track_quat("-Z", "Y").to_euler()
scene.camera.data.lens, scene.camera.data.clip_end = 35, 3000
"""


def replies(godot_project: str | None = None) -> list[Reply]:
    def blender(code: str) -> Reply:
        return calling(call("blender", code=code))

    in_godot = calling(
        call("blender_file", action="export", path=f"{godot_project}/scene.glb"),
        call("godot", action="screenshot", frames=30),
    )
    return [
        blender(MATERIALS),
        blender(PAD),
        blender(ROCKET.replace("radius1=1.2", "radius=1.2")),
        blender(ROCKET),
        blender('bpy.data.objects["Nose"].location.z -= 0.8'),
        blender(STAGE),
        calling(call("blender_inspect"), call("blender_look")),
        *([in_godot] if godot_project else []),
        Reply("The rocket stands on its pad beside the tower, and lifts off over 96 frames."),
    ]
